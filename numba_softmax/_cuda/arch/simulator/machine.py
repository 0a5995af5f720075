"""What Numba's simulator lacks: byte addresses, shuffles, and blocks that run side by side.

Numba's simulator runs one block after another, with a Python thread for each GPU thread, so a block
cannot wait for a later one. Blocks that wait for each other (a cluster, or a cooperative grid)
therefore run as one large block of Numba's. `current` tells each thread its indices, shared memory
and barriers as they would be on a GPU.
"""

import ctypes
import sys
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from types import FrameType
from typing import NamedTuple

import numpy as np
from numba import cuda
from numpy.typing import NDArray

from ...._problem.layout import VECTOR_BYTES
from ...._support.interrupts import uninterrupted

TIMEOUT = 120  # Seconds to wait for a thread before deciding that it will never come.
_one_launch_at_a_time = threading.Lock()


class Dim(NamedTuple):
    """The size of a block or a grid, or an index into one."""

    x: int
    y: int = 1
    z: int = 0  # Set only in a user's kernel. Ours have two axes, and never read it.


class Latch:
    """Lets threads through once it has been counted down to 0."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._lock = threading.Lock()
        self.opened = threading.Event()

    def count_down(self) -> None:
        with self._lock:
            self._count -= 1
            if not self._count:
                self.opened.set()

    def wait(self) -> None:
        assert self.opened.wait(TIMEOUT), "some threads never reached the barrier"


class Mbarrier:
    """A barrier in shared memory that also counts the bytes that other blocks store.

    A phase ends when its one arrival has happened, and the bytes that it expects have come.
    """

    def __init__(self) -> None:
        self._phase = 0
        self._has_arrived = False
        self._missing_bytes = 0
        self._changed = threading.Condition()

    def update(self, *, arrives: bool, missing_bytes: int) -> None:
        with self._changed:
            assert not (arrives and self._has_arrived), "two arrivals in one phase of an mbarrier"
            self._has_arrived |= arrives
            self._missing_bytes += missing_bytes
            if self._has_arrived and not self._missing_bytes:
                self._phase += 1
                self._has_arrived = False
                self._changed.notify_all()

    def wait(self, parity: int) -> None:
        with self._changed:
            has_ended = self._changed.wait_for(lambda: self._phase % 2 != parity, TIMEOUT)
        assert has_ended, "an mbarrier's phase never ended"


class Block:
    """One block's shared memory, barriers and shuffles."""

    def __init__(self, index: Dim, threads: int, shared_bytes: int) -> None:
        self.index = index
        self._barrier = threading.Barrier(threads, timeout=TIMEOUT)
        # A float with all bits set is NaN, which shows up any use of memory that nothing wrote.
        self.shared = np.full(shared_bytes, 0xFF, np.uint8)
        self.mbarriers: dict[int, Mbarrier] = {}
        self._votes: dict[int, bool] = {}
        self._shuffles: dict[tuple[int, int], SimpleQueue[object]] = {}

    def syncthreads(self) -> None:
        self._barrier.wait()

    def count(self, thread: int, condition: bool) -> int:
        """Return in how many threads `condition` holds, as `syncthreads_count` does."""
        self._votes[thread] = bool(condition)
        self.syncthreads()
        count = sum(self._votes.values())
        self.syncthreads()
        return count

    def shuffle_xor(self, thread: int, value: object, lane_mask: int) -> object:
        self._queue(thread, thread ^ lane_mask).put(value)
        return self._queue(thread ^ lane_mask, thread).get(timeout=TIMEOUT)

    def _queue(self, sender: int, receiver: int) -> SimpleQueue[object]:
        # Both threads may ask at once. `setdefault` is atomic, and a `defaultdict` is not.
        return self._shuffles.setdefault((sender, receiver), SimpleQueue())


class Wave:
    """The blocks that run at the same time."""

    def __init__(self, blocks: list[Block], threads: int) -> None:
        self.blocks = blocks
        self.cluster_barrier = Latch(threads)
        self.grid_barrier = threading.Barrier(threads, timeout=TIMEOUT)
        self.running = Latch(threads)


class Memory:
    """Global and shared memory, which fail as the GPU's memory checker would."""

    def __init__(self, extents: Sequence[range] = ()) -> None:
        self.extents = extents  # The addresses in global memory that may be touched.

    def view(
        self, space: str, address: int, size: int, block: Block | None = None
    ) -> NDArray[np.uint8]:
        """Return the bytes at an address, after checking its alignment and its bounds."""
        address = int(address)
        assert address % min(size, VECTOR_BYTES) == 0, (
            f"misaligned {size}-byte access to {space} memory"
        )
        if space == "shared":
            shared = (block or current.block).shared
            assert 0 <= address <= shared.size - size, "access outside shared memory"
            return shared[address : address + size]
        inside = any(address in each and address + size <= each.stop for each in self.extents)
        assert inside, "access outside the operands"
        return np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(address)), np.uint8)

    def read(self, space: str, address: int, size: int, shifted: bool) -> NDArray[np.uint8]:
        """A `shifted` vector is taken from the two aligned ones around it."""
        if not shifted:
            return self.view(space, address, size)
        skip = address % VECTOR_BYTES
        return self.view(space, address - skip, 2 * VECTOR_BYTES)[skip : skip + size]

    def copy(self, to_space: str, to: int, from_space: str, source: int, size: int) -> None:
        self.view(to_space, to, size)[:] = self.view(from_space, source, size)


class Thread(threading.local):
    """The GPU thread that the calling Python thread simulates."""

    index: Dim
    block: Block
    wave: Wave
    block_dim: Dim
    grid_dim: Dim
    memory: Memory
    # In a user's kernel, the device function of ours that the thread is in. Threads that are in
    # different ones must not meet at a shuffle or a barrier.
    reduction: object

    @property
    def number(self) -> int:
        """The thread's place in its block, counted along x, y and then z, as warps are."""
        index, size = self.index, self.block_dim
        return (index.z * size.y + index.y) * size.x + index.x

    def shuffle_xor(self, value: object, lane_mask: int) -> object:
        return self.block.shuffle_xor(self.number, value, lane_mask)


current = Thread()


def launch(
    kernel: Callable[[], object],
    grid_dim: Dim,
    block_dim: Dim,
    *,
    blocks_at_once: int = 1,
    shared_bytes: int = 0,
    extents: Sequence[range] = (),
) -> None:
    """Run a function once for each thread of a grid.

    The blocks run `blocks_at_once` at a time, and are counted along y first, so that a cluster's
    blocks run together. `extents` are the addresses in global memory that the threads may touch.
    """
    indices = [Dim(x, y) for x in range(grid_dim.x) for y in range(grid_dim.y)]
    block_size = block_dim.x * block_dim.y

    def run_thread() -> None:
        current.index = Dim(cuda.threadIdx.x, cuda.threadIdx.y)
        current.block = wave.blocks[cuda.threadIdx.z]
        current.wave = wave
        current.block_dim = block_dim
        current.grid_dim = grid_dim
        current.memory = Memory(extents)
        with np.errstate(all="ignore"):
            try:
                kernel()
            except BaseException:
                wave.running.opened.set()  # The simulator then finds the error, and raises it.
                raise
        wave.running.count_down()

    def sleep_instead_of_polling(frame: FrameType, event: str, _: object) -> None:
        """Put the launching thread to sleep until the wave is done, the first time that it polls.

        Numba's simulator calls `is_alive` on its threads in a busy loop, which would starve them.
        This profiling hook catches the first such call.
        """
        if event == "call" and frame.f_code.co_name == "is_alive":
            wave.running.opened.wait()
            sys.setprofile(profiler)

    for first in range(0, len(indices), blocks_at_once):
        at_once = indices[first : first + blocks_at_once]
        blocks = [Block(index, block_size, shared_bytes) for index in at_once]
        wave = Wave(blocks, len(blocks) * block_size)
        with uninterrupted(), _one_launch_at_a_time:
            profiler = sys.getprofile()
            sys.setprofile(sleep_instead_of_polling)
            try:
                cuda.jit(run_thread)[1, (block_dim.x, block_dim.y, len(blocks))]()
            finally:
                sys.setprofile(profiler)
