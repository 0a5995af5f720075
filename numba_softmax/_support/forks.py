"""A cache and a lock that are safe across `os.fork`.

A forked child has none of its parent's other threads, and cannot use its CUDA context. So it must
not find those in a cache, nor find a lock held by a thread that it lacks.
"""

import functools
import os
import threading
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")
_at_fork = getattr(os, "register_at_fork", lambda **hooks: None)  # Windows does not fork.


def cache(function: Callable[..., Result]) -> Callable[..., Result]:
    """Like `functools.cache`, but a forked child starts with it empty."""
    cached = functools.cache(function)
    _at_fork(after_in_child=cached.cache_clear)
    return cached


def lock() -> threading.RLock:
    """Return a lock that a fork first waits for, so that no other thread holds it at the fork."""
    # It is reentrant because a signal handler may fork while its own thread holds the lock.
    made = threading.RLock()
    _at_fork(before=made.acquire, after_in_parent=made.release, after_in_child=made.release)
    return made
