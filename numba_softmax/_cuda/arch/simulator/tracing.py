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

ARRAY_SPACING = 2**50  # Operand `k` is at `k + 1` times this.
MAX_THREADS = 2048
MAX_BLOCKS = 16
MAX_ELEMENTS = 96  # That a thread loads from global memory to its registers.
MAX_SHUFFLES = 200


class _Stop(Exception):
    """The thread has shown all that it will."""


class _Tracer(Block, Memory):
    def __init__(self, index: Dim, launch: Launch) -> None:
        Block.__init__(self, index, 1, 0)
        self.config = launch.config
        self.itemsize = SIZES[launch.config.dtypes[0]]
        self.tile: dict[int, int] = {}  # Where each element in shared memory came from.
        self.begin_thread()

    def begin_thread(self) -> None:
        self.held: list[int] = []  # Offsets in the first input.
        self.shuffles = 0

    def syncthreads(self) -> None:
        if self.held or self.config.scope == "cluster":
            raise _Stop

    def shuffle_xor(self, thread: int, value: object, lane_mask: int) -> object:
        self.shuffles += 1
        if self.shuffles > MAX_SHUFFLES:
            raise _Stop
        return value

    def view(
        self, space: str, address: int, size: int, block: Block | None = None
    ) -> NDArray[np.uint8]:
        return np.zeros(size, np.uint8)

    def read(self, space: str, address: int, size: int, shifted: bool) -> NDArray[np.uint8]:
        if space != "shared":
            if len(self.held) >= MAX_ELEMENTS:
                raise _Stop
            self.held += self._offsets(address, size)
        elif self.config.storage != "tile":  # The thread has staged its first fragments.
            raise _Stop
        elif address in self.tile:
            self.held.append(self.tile[address])
        return self.view(space, address, size)

    def copy(self, to_space: str, to: int, from_space: str, source: int, size: int) -> None:
        offsets = self._offsets(source, size)
        if self.config.storage == "tile":
            self.tile |= {to + k * self.itemsize: offset for k, offset in enumerate(offsets)}
        else:
            self.held += offsets

    def _offsets(self, address: int, size: int) -> range:
        offset = int(address) - ARRAY_SPACING
        return range(offset, offset + size * (abs(offset) < ARRAY_SPACING // 2), self.itemsize)


def trace(
    kernel: Callable[[Params], None], launch: Launch, params: Params, misalignments: tuple[int, ...]
) -> NDArray[np.int64]:
    """Return `(offset, block, thread)` for each element of the input that the first blocks hold."""
    addresses = tuple((k + 1) * ARRAY_SPACING + each for k, each in enumerate(misalignments))
    params = params._replace(addresses=addresses, scalars=(1.0,) * len(params.scalars))
    groups, parts = launch.grid
    blocks = min(groups * parts, MAX_BLOCKS, MAX_THREADS // launch.block_size)
    current.grid_dim = Dim(groups, parts)
    current.block_dim = Dim(launch.block_size)
    current.wave = Wave([], 1)
    found = []
    for block in range(blocks):
        tracer = current.block = current.memory = _Tracer(Dim(*divmod(block, parts)), launch)
        # A tile's elements are loaded by other threads than hold them, so fill it first.
        for is_recorded in (False, True) if launch.config.storage == "tile" else (True,):
            for thread in range(launch.block_size):
                current.index = Dim(thread)
                tracer.begin_thread()
                with suppress(_Stop), np.errstate(all="ignore"):
                    kernel(params)
                found += [(offset, block, thread) for offset in tracer.held if is_recorded]
    table = np.array(found, np.int64).reshape(-1, 3)
    table[:, 0] -= misalignments[0]
    return table
