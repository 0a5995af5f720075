"""A parallel for loop on Python threads, which take a call's chunks through the GPU."""

import sys
import threading
from collections.abc import Callable, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import FrameType

from ..._plan import table
from ..._support import forks
from ..._support.interrupts import uninterrupted
from ..._support.users_call import on_behalf_of


def parallel_for(task: Callable[[int], object], count: int, threads: int) -> None:
    """Run `task(0)` to `task(count - 1)` on up to `threads` threads, including the caller's.

    An error or a signal lets no more tasks start. The error is raised, or the signal's handler is
    run, once the tasks under way have ended. So no thread touches the caller's arrays afterwards,
    and a handler that calls this package finds no lock or staging slot taken.
    """
    started = ended = 0
    errors: list[BaseException] = []
    progress = threading.Condition()

    def work(signals: Sized) -> None:
        nonlocal started, ended
        while True:
            with progress:
                if signals or errors or started == count:
                    return
                index = started
                started += 1
            try:
                task(index)
            except BaseException as error:
                errors.append(error)
            with progress:
                ended += 1
                progress.notify()

    def help_with(call: FrameType, signals: Sized) -> None:
        with on_behalf_of(call):
            work(signals)

    while started < count:  # Resume the tasks if a signal's handler returns without raising.
        with uninterrupted() as signals:
            with suppress(RuntimeError):  # Once Python starts to shut down, the caller works alone.
                for _ in range(min(threads, count - started) - 1):
                    _helpers().submit(help_with, sys._getframe(1), signals)
            work(signals)
            with progress:
                while ended < started:
                    progress.wait()
        if errors:
            raise errors[0]


@forks.cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(table.STAGING_SLOTS - 1, "numba_softmax")
