"""Sharing a call's tasks among Python threads, in a way that survives forks and Ctrl-C.

Numba's own thread pools will not do: one aborts when two threads call it, one when the process
forks, and the third has to be installed separately. Our tasks release the GIL, so plain threads
serve.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

from . import _forks


@cache
def available() -> int:
    """Return how many threads a call may use: `NUMBA_NUM_THREADS`, or one for each usable core."""
    if setting := os.environ.get("NUMBA_NUM_THREADS"):
        if not setting.strip().isdecimal() or not int(setting):
            raise ValueError(f"NUMBA_NUM_THREADS must be a whole number above 0; got {setting!r}")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def share(task: Callable[[int], object], count: int, threads: int) -> None:
    """Run `task(0)` to `task(count - 1)` on up to `threads` threads, of which this is one.

    If one raises, Ctrl-C included, no more are started, and the error leaves this function once
    those under way have ended. So no thread touches the caller's arrays afterwards.
    """
    numbers, errors = iter(range(count)), []
    busy = [threading.Lock() for _ in range(min(threads, count) - 1)]
    tasks = [task]  # Emptied to stop, so that a helper that starts late holds nothing.

    def work() -> None:
        while (to_do := tasks[:1]) and (number := next(numbers, None)) is not None:
            to_do[0](number)

    def help_out(lock: threading.Lock) -> None:
        with lock:
            try:
                work()
            except BaseException as error:
                errors.append(error)
                tasks.clear()

    try:
        with suppress(RuntimeError):  # Once Python starts to shut down, this thread works alone.
            for lock in busy:
                _pool().submit(help_out, lock)
        work()
    finally:
        tasks.clear()
        _outlast(busy)
    if errors:
        raise errors[0]


def _outlast(busy: list[threading.Lock]) -> None:
    """Wait until each lock has been free, however often Ctrl-C is pressed meanwhile."""
    try:
        for lock in busy:
            with lock:
                pass
    except KeyboardInterrupt:
        _outlast(busy)
        raise


@_forks.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(available() - 1, 1), "numba_softmax")
