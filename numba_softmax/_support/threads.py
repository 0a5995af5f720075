"""The thread count, and a parallel for loop over Python tasks that survives forks and Ctrl-C."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

from . import forks


@cache
def available() -> int:
    """Return how many threads a call may use: `NUMBA_NUM_THREADS`, or one for each usable core."""
    if setting := os.environ.get("NUMBA_NUM_THREADS"):
        if not setting.strip().isdecimal() or not int(setting):
            raise ValueError(f"NUMBA_NUM_THREADS must be a whole number above 0; got {setting!r}")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def parallel_for(task: Callable[[int], object], count: int, threads: int) -> None:
    """Run `task(0)` to `task(count - 1)` on up to `threads` threads, of which this is one.

    If one raises, Ctrl-C included, no more are started, and the error leaves this function once
    those under way have ended. So no thread touches the caller's arrays afterwards.
    """
    indices = iter(range(count))
    errors = []
    worker_locks = [threading.Lock() for _ in range(min(threads, count) - 1)]
    # Emptying this list stops the loop. A worker that starts late then holds no reference to the
    # task, or to the arrays in it.
    live_task = [task]

    def work() -> None:
        while (live := live_task[:1]) and (index := next(indices, None)) is not None:
            live[0](index)

    def worker(lock: threading.Lock) -> None:
        with lock:
            try:
                work()
            except BaseException as error:
                errors.append(error)
                live_task.clear()

    try:
        with suppress(RuntimeError):  # Once Python starts to shut down, this thread works alone.
            for lock in worker_locks:
                _pool().submit(worker, lock)
        work()
    finally:
        live_task.clear()
        _wait_until_free(worker_locks)
    if errors:
        raise errors[0]


def _wait_until_free(locks: list[threading.Lock]) -> None:
    """Wait until each lock has been free, however often Ctrl-C is pressed meanwhile."""
    try:
        for lock in locks:
            with lock:
                pass
    except KeyboardInterrupt:
        _wait_until_free(locks)
        raise


@forks.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(available() - 1, 1), "numba_softmax")
