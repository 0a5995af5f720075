"""The number of threads that a call may use."""

import os

from . import forks


@forks.cache  # A child may be pinned to other cores than its parent.
def available() -> int:
    """Return `NUMBA_NUM_THREADS`, or else the number of cores that this process may run on."""
    if setting := os.environ.get("NUMBA_NUM_THREADS"):
        if not setting.strip().isdecimal() or not int(setting):
            raise ValueError(f"NUMBA_NUM_THREADS must be a whole number above 0; got {setting!r}")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
