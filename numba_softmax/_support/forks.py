"""What a forked child must not inherit: threads, a held lock, or a GPU's context."""

import functools
import os
import threading
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")
_at_fork = getattr(os, "register_at_fork", lambda **hooks: None)  # Windows does not fork.


def cache(function: Callable[..., Result]) -> Callable[..., Result]:
    """Like `functools.cache`, but a child starts afresh."""
    cached = functools.cache(function)
    _at_fork(after_in_child=cached.cache_clear)
    return cached


def lock() -> threading.RLock:
    """Return a lock that a fork waits for, so that no child finds it held by a vanished thread."""
    made = threading.RLock()  # A signal handler may fork while its own thread holds this.
    _at_fork(before=made.acquire, after_in_parent=made.release, after_in_child=made.release)
    return made
