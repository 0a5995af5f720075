"""What Numba's simulator lacks: byte addresses, shuffles, and blocks that wait for each other.

The simulator runs one block after another, so a block cannot wait for a later one. A kernel whose
blocks meet is therefore launched twice. The first launch ends at the meeting, when every block has
left its summaries; the second does the same work again and carries on.
"""

import ctypes
import itertools
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np
from numba import cuda as _cuda

from ..._layout import VECTOR_BYTES
from ..._operations import Function
from ..._plan.build import Launch
from ..._plan.variant import Problem

cuda: Any = _cuda  # While a kernel runs, the simulator puts the running thread's view here.
PATIENCE = 60  # Seconds to wait for a lane before deciding that it will never come.
_one_at_a_time, _polls = threading.Lock(), itertools.count()


class ReachedMeeting(Exception):
    """Ends a thread's part in the first of two launches."""


class Machine:
    """The state of the launch in progress."""

    def __init__(self, shared: tuple[int, ...] = (), extents: Sequence[range] = ()) -> None:
        self.extents, self.everyone_has_posted = extents, False
        # All ones reads as NaN, which shows up any use of memory that nothing wrote.
        self.shared = np.full(shared, 0xFF, np.uint8)
        self.channels: dict[Any, SimpleQueue[Any]] = defaultdict(SimpleQueue)

    def bytes_at(self, space: str, address: int, size: int, part: int | None = None) -> Any:
        """Return a view of memory, or fail as the GPU's memory checker would."""
        address = int(address)
        assert address % min(size, VECTOR_BYTES) == 0, (
            f"misaligned {size}-byte access to {space} memory"
        )
        if space == "shared":
            block = self.shared[cuda.blockIdx.x, cuda.blockIdx.y if part is None else part]
            assert 0 <= address <= block.size - size, "access outside shared memory"
            return block[address : address + size]
        inside = any(address in each and address + size <= each.stop for each in self.extents)
        assert inside, "access outside the operands"
        return np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(address)), np.uint8)

    def shuffle(self, value: Any, lane_mask: int) -> Any:
        block, thread = (cuda.blockIdx.x, cuda.blockIdx.y, cuda.threadIdx.y), cuda.threadIdx.x
        self.channels[block, thread, thread ^ lane_mask].put(value)
        return self.channels[block, thread ^ lane_mask, thread].get(timeout=PATIENCE)

    def meet(self) -> None:
        if not self.everyone_has_posted:
            raise ReachedMeeting


running: Machine


class Cuda:
    """Stands in for `numba.cuda` in kernels: the simulator's own view, and a shuffle."""

    def __getattr__(self, name: str) -> Any:
        return getattr(cuda, name)

    def jit(self, function: Any = None, device: bool = False) -> Any:
        """Kernels and device functions stay plain functions, for `run_threads` to run."""
        return function or self.jit

    def shfl_xor_sync(self, lanes: int, value: Any, lane_mask: int) -> Any:
        return running.shuffle(value, lane_mask)


def simulate(kernel: Function, launch: Launch, problem: Problem, extents: Sequence[range]) -> None:
    """Run a launch on host memory. The kernel may touch only the addresses in `extents`."""
    machine = Machine((*launch.grid, launch.shared_bytes), extents)
    meets = launch.variant.scope in ("cluster", "grid") and launch.variant.phase == "whole"
    for machine.everyone_has_posted in (False, True) if meets else (True,):
        run_threads(partial(kernel, problem), launch.grid, launch.threads, machine)


def run_threads(kernel: Function, grid: Any, block: Any, machine: Machine | None = None) -> None:
    """Run a function of no arguments once for each thread of a grid."""
    global running

    def thread() -> None:
        with np.errstate(all="ignore"), suppress(ReachedMeeting):
            kernel()

    with _one_at_a_time:
        running, profiler = machine or Machine(), sys.getprofile()
        sys.setprofile(_pause_between_polls)
        try:
            _cuda.jit(thread)[grid, block]()
        finally:
            sys.setprofile(profiler)


def _pause_between_polls(frame: Any, event: str, _: Any) -> None:
    """The launching thread asks without rest whether the others are done, and would starve them."""
    if event == "call" and frame.f_code.co_name == "is_alive" and next(_polls) % 32 == 0:
        time.sleep(1e-3)
