"""Shuffles and barriers in a user's kernel, which Numba's simulator launches itself.

The package's own kernels are trusted to reach their shuffles together, but a user's are checked.
The threads of one shuffle or barrier wait for each other at a *meeting*. Once every thread of the
block has returned or is waiting somewhere, no open meeting can ever be complete. The threads in
those then raise an error that names the user's line, where a GPU might hang.
"""

import threading
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.simulator.kernel import _get_kernel_context

from ...._plan.config import WARP
from .machine import Block, Dim, Memory, current

MOST_THREADS = 1024
STATIC_SHARED_BYTES = 512  # For the buffer of `any_block_reduce`: 32 slots of up to 16 bytes.
FULL_MASK = 0xFFFFFFFF
UNDEFINED_INTEGER = 0xDEADBEEF - 2**32  # What a shuffle from a missing lane gives, as an int32.
POLL_SECONDS = 0.05
_CUDA_FOLDER = str(Path(__file__).parents[2])
_SHUFFLE_RULE = "every lane in the mask of a shuffle, a vote or a warp reduction must reach it"
_BARRIER_RULE = "every thread of the block must reach a block reduction"


class Meeting:
    def __init__(self, threads: frozenset[int]) -> None:
        self.threads = threads
        self.values: dict[int, object] = {}  # Of the threads that have come.
        self.ended = threading.Event()


class UsersBlock(Block):
    """A block of a user's kernel. Its threads are numbered along x, y and then z, as warps are."""

    def __init__(self, threads: int) -> None:
        super().__init__(Dim(0), threads, STATIC_SHARED_BYTES)
        self.threads = range(threads)
        self._meetings: dict[tuple[object, frozenset[int]], Meeting] = {}
        self._lock = threading.Lock()

    def syncthreads(self) -> None:
        self._meet(current.reduction, self.threads, None, _BARRIER_RULE)

    def shuffle_xor(self, thread: int, value: object, lane_mask: int) -> object:
        return self.shuffle(current.reduction, FULL_MASK, value, (thread ^ lane_mask) % WARP)

    def shuffle(self, kind: object, mask: int, value: object, source: int) -> object:
        """Return the `value` of the lane `source`, or the caller's own if that is not from 0 to 31.

        Lanes meet only if they pass the same `kind`, which says what sort of shuffle they are in.
        """
        values = self.of_each_lane(kind, mask, value)
        if source not in values and source in range(WARP):  # On a GPU that value is undefined.
            return value * np.nan if isinstance(value, float | np.floating) else UNDEFINED_INTEGER
        return values.get(source, value)

    def of_each_lane(self, kind: object, mask: int, value: object) -> dict[int, object]:
        """Meet the other lanes in `mask`, and return each one's `value` by its lane."""
        first, lane = current.number // WARP * WARP, current.number % WARP
        if not int(mask) >> lane & 1:
            raise RuntimeError(f"{_users_line()}: lane {lane} must be in the mask that it passes")
        named = (
            each for each in self.threads[first : first + WARP] if int(mask) >> each % WARP & 1
        )
        values = self._meet(kind, named, value, _SHUFFLE_RULE)
        return {thread - first: each for thread, each in values.items()}

    def poll(self, thread: Any) -> bool:
        """Stand in for `thread.is_alive`, which Numba's simulator calls in a busy loop.

        If no thread of the block can run, this ends the open meetings, whose threads then raise.
        Otherwise it sleeps a little, which lets the threads run.
        """
        with self._lock:
            meetings = list(self._meetings.values())
            waiting = {number for meeting in meetings for number in meeting.values}
            if meetings and not any(
                _can_run(each, thread, waiting) for each in threading.enumerate()
            ):
                self._meetings.clear()
                for meeting in meetings:
                    meeting.ended.set()
        if meetings:
            meetings[0].ended.wait(POLL_SECONDS)
        return threading.Thread.is_alive(thread)

    def _meet(
        self, kind: object, threads: Iterable[int], value: object, rule: str
    ) -> dict[int, object]:
        """Wait for `threads`, and return their values. If some never come, raise with `rule`."""
        key = kind, frozenset(threads)
        with self._lock:
            meeting = self._meetings.get(key) or self._meetings.setdefault(key, Meeting(key[1]))
            meeting.values[current.number] = value
            if len(meeting.values) == len(meeting.threads):
                self._meetings.pop(key).ended.set()
        own: Any = threading.current_thread()
        while not meeting.ended.wait(1):
            if own.abort:  # Another thread has raised, and the launch is over.
                raise SystemExit
        if missing := sorted(meeting.threads - meeting.values.keys()):
            listed = ", ".join(map(str, missing[:4])) + ", ..." * (len(missing) > 4)
            raise RuntimeError(
                f"{_users_line()}: {rule}, but {len(missing)} did not (thread {listed}). They "
                "returned early or took another branch"
            )
        return meeting.values


def adopt_thread() -> UsersBlock:
    """Set up `current` for the calling thread of a user's kernel, and return its block."""
    thread: Any = threading.current_thread()
    if not hasattr(thread, "thread_id"):
        raise TypeError("this is a device function: call it inside a numba.cuda.jit kernel")
    if not hasattr(thread, "users_block"):
        manager = thread._manager  # The simulator has one for each block.
        threads = manager.block_state.size
        if threads > MOST_THREADS:
            raise ValueError(f"a GPU's block has at most {MOST_THREADS} threads; got {threads}")
        thread.users_block = vars(manager).setdefault("users_block", UsersBlock(threads))
        thread.is_alive = partial(thread.users_block.poll, thread)
        current.index = Dim(*thread.threadIdx)
        current.block_dim = Dim(*manager.block_state.shape)
        current.block = thread.users_block
        current.memory = Memory()
    return thread.users_block


class UsersCuda:
    """`numba.cuda` in the simulator, with the warp functions that it lacks."""

    def __getattr__(self, name: str) -> Any:
        in_kernel = hasattr(threading.current_thread(), "thread_id")
        kernel_context = _get_kernel_context() if in_kernel else None
        return getattr(kernel_context if hasattr(kernel_context, name) else cuda, name)

    def jit(
        self, *args: Any, launch_bounds: object = None, max_registers: object = None, **options: Any
    ) -> Any:
        """Drop the limits on registers, which the simulator's own `jit` refuses."""
        return cuda.jit(*args, **options)

    def shfl_sync(self, mask: int, value: object, src_lane: int) -> object:
        return _shuffle("index", mask, value, lambda lane: src_lane % WARP)

    def shfl_up_sync(self, mask: int, value: object, delta: int) -> object:
        return _shuffle("up", mask, value, lambda lane: lane - int(delta))

    def shfl_down_sync(self, mask: int, value: object, delta: int) -> object:
        return _shuffle("down", mask, value, lambda lane: lane + int(delta))

    def shfl_xor_sync(self, mask: int, value: object, lane_mask: int) -> object:
        return _shuffle("xor", mask, value, lambda lane: lane ^ int(lane_mask))

    def syncwarp(self, mask: int = FULL_MASK) -> None:
        adopt_thread().of_each_lane("sync", mask, None)

    def ballot_sync(self, mask: int, predicate: object) -> int:
        votes = adopt_thread().of_each_lane("ballot", mask, predicate)
        return sum(1 << lane for lane, vote in votes.items() if vote)

    def any_sync(self, mask: int, predicate: object) -> bool:
        return any(adopt_thread().of_each_lane("any", mask, predicate).values())

    def all_sync(self, mask: int, predicate: object) -> bool:
        return all(adopt_thread().of_each_lane("all", mask, predicate).values())


users_cuda = UsersCuda()


def _shuffle(kind: object, mask: int, value: object, source_of: Callable[[int], int]) -> object:
    return adopt_thread().shuffle(kind, mask, value, int(source_of(current.number % WARP)))


def _can_run(thread: Any, in_same_block: Any, waiting: set[int]) -> bool:
    """Whether `thread` is in the given thread's block, and waits at no barrier or meeting."""
    if getattr(thread, "_manager", None) is not in_same_block._manager:
        return False
    return not thread.syncthreads_blocked and thread.thread_id not in waiting


def _users_line() -> str:
    """Return the place in the user's code from which the calling thread came here."""
    frames = reversed(traceback.extract_stack())
    frame = next(each for each in frames if not each.filename.startswith(_CUDA_FOLDER))
    return f"{frame.filename}, line {frame.lineno}, in `{frame.line}`"
