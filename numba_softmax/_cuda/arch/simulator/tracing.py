"""Finding which thread holds which element, by running a kernel's own indexing.

The threads run one after another, on memory that reads as zeros. Each is stopped once it has loaded
its first fragments, so no thread ever has to wait for another.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from ...._plan.build import Launch
from ...._plan.config import Params
from ...._support.dtypes import SIZES
from .machine import Block, Dim, Memory, Wave, current

ARRAY_SPACING = 2**50  # Operand `k` is given the made-up address of `k + 1` times this.
# How many of its fragments a thread is followed through. The second shows how the pattern repeats.
FRAGMENTS = 2


class _Stop(Exception):
    """Ends a thread that has nothing more to show."""


class _Tracer(Block, Memory):
    """Stands in for both the block and the memory, and notes what the running thread loads."""

    def __init__(self, launch: Launch) -> None:
        Block.__init__(self, Dim(0, 0), 1, 0)
        config = self.config = launch.config
        self.itemsize = SIZES[config.dtypes[0]]
        self.tile: dict[int, int] = {}  # Where each element in shared memory came from.
        self.held: list[int] = []  # The running thread's elements, as offsets in the first input.
        single_elements = config.head_tail_size + config.vectors_wrap
        self.most_held = FRAGMENTS * config.vectors * config.vector_size + single_elements

    def syncthreads(self) -> None:
        if self.held or self.config.storage != "tile":
            raise _Stop

    def shuffle_xor(self, thread: int, value: object, lane_mask: int) -> object:
        # Only in a tile or a selection does a thread go on to other elements after a shuffle.
        if self.config.storage not in ("tile", "summaries"):
            raise _Stop
        return value

    def view(
        self, space: str, address: int, size: int, block: Block | None = None
    ) -> NDArray[np.uint8]:
        return np.zeros(size, np.uint8)

    def read(self, space: str, address: int, size: int, shifted: bool) -> NDArray[np.uint8]:
        if space != "shared":
            self._hold(self._offsets(address, size))
        elif address in self.tile:
            self.held.append(self.tile[address])
        return self.view(space, address, size)

    def copy(self, to_space: str, to: int, from_space: str, source: int, size: int) -> None:
        offsets = self._offsets(source, size)
        if self.config.storage == "tile":
            self.tile |= {to + k * self.itemsize: offset for k, offset in enumerate(offsets)}
        else:
            self._hold(offsets)

    def _hold(self, offsets: range) -> None:
        self.held += offsets
        if len(self.held) >= self.most_held:
            raise _Stop

    def _offsets(self, address: int, size: int) -> range:
        """Return the byte offsets of the first input's elements that an access touches."""
        offset = int(address) - ARRAY_SPACING
        if abs(offset) >= ARRAY_SPACING // 2:  # It is an access to another operand.
            return range(0)
        return range(offset, offset + size, self.itemsize)


def trace(
    kernel: Callable[[Params], None], launch: Launch, params: Params, misalignments: tuple[int, ...]
) -> NDArray[np.int64]:
    """Return `(offset, thread)` for each element of the input that the first block loads first."""
    addresses = tuple((k + 1) * ARRAY_SPACING + each for k, each in enumerate(misalignments))
    params = params._replace(addresses=addresses, scalars=(1.0,) * len(params.scalars))
    current.grid_dim = Dim(*launch.grid)
    current.block_dim = Dim(launch.block_size)
    current.wave = Wave([], 1)
    tracer = current.block = current.memory = _Tracer(launch)
    # The threads that copy a tile's elements in are not those that then hold them. So all threads
    # run once to fill the tile, and once more to read it.
    for _ in range(2 if launch.config.storage == "tile" else 1):
        found = []
        for thread in range(launch.block_size):
            current.index = Dim(thread)
            tracer.held = []
            with suppress(_Stop), np.errstate(all="ignore"):
                kernel(params)
            found += [(offset, thread) for offset in tracer.held]
    table = np.array(found, np.int64).reshape(-1, 2)
    table[:, 0] -= misalignments[0]
    return table
