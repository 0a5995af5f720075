"""Timers that run another version of the package, in a process of its own."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache


def process_for(checkout):
    spawn = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, spawn, initializer=_import_from, initargs=(str(checkout),))


def timer_in(process, make_timer, *arguments):
    """Return `make_timer(*arguments)` of that process. Its module must work with both versions."""

    def seconds():
        return process.submit(_seconds, make_timer, *arguments).result()

    seconds()  # It compiles.
    return seconds


def _import_from(checkout):
    sys.path.insert(0, checkout)


@cache
def _timer(make_timer, *arguments):
    return make_timer(*arguments)


def _seconds(make_timer, *arguments):
    return _timer(make_timer, *arguments)()
