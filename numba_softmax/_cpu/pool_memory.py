"""The memory that a pool's threads share, as Python and the compiled code both see it.

It is a `PoolHeader`, the count of unfinished batches, and a `Worker` for each thread. Every field
is an int64.
"""

from typing import NamedTuple

# Each record has this many bytes to itself, or threads would take cache lines from each other.
SPACING = 128
UNFINISHED = SPACING  # The offsets of that count,
FIRST_WORKER = 2 * SPACING  # and of the first worker.
WAITING, SIGNALLED, ASLEEP = range(3)  # A worker's `signal`.


class Job(NamedTuple):
    """Tasks `first` to `end` of a call. The caller writes it, and all threads read it."""

    unit: int  # The address of the one that does the tasks.
    own_workspace: int  # The caller's, which starts with the call's description.
    description_bytes: int
    workspaces: int  # Those of threads 1 and up, and then an unchanging copy of the description.
    workspace_bytes: int
    threads: int
    first: int
    end: int
    batch: int  # Tasks that a thread claims at a time.


class PoolHeader(NamedTuple):
    # The addresses of C functions.
    acquire_lock: int
    release_lock: int
    yield_core: int
    is_busy: int = 0
    job: int = 0  # Its address,
    job_number: int = 0
    threads: int = 0  # and its `threads`, which may be read when the job is gone.


class Worker(NamedTuple):
    pool: int  # Its address.
    thread: int
    lock: int  # The one that it sleeps on.
    signal: int = WAITING
    queue: int = 0  # The job's `threads` in the high half, and its unclaimed batches in the low.
    end: int = 0  # Its queue ends before this batch.
    job_number: int = 0  # Of the description in its workspace.
