"""The memory that a pool's threads share, as Python and the compiled code both see it.

The memory holds a `PoolHeader`, the count of unfinished batches, and a `Worker` for each thread.
Every field is an int64.
"""

from typing import NamedTuple

# Each record has this many bytes to itself, or threads would take cache lines from each other.
SPACING = 128
UNFINISHED = SPACING  # The offset of the count of unfinished batches.
FIRST_WORKER = 2 * SPACING  # The offset of the first `Worker`.
WAITING, SIGNALLED, ASLEEP = range(3)  # A worker's `signal`.


class Job(NamedTuple):
    """Tasks `first` to `end` of a call. The caller writes it, and all threads read it."""

    unit: int  # The address of the compiled unit that does the tasks.
    own_workspace: int  # The caller's workspace, which starts with the call's description.
    description_bytes: int
    # The workspaces of threads 1 and up, followed by an unchanging copy of the description.
    workspaces: int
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
    job: int = 0  # The current job's address.
    job_number: int = 0
    # A copy of the job's `threads`, which is safe to read after the job has ended.
    threads: int = 0


class Worker(NamedTuple):
    pool: int  # The pool's address.
    thread: int
    lock: int  # The lock that the thread sleeps on.
    signal: int = WAITING
    queue: int = 0  # The job's `threads` in the high half, and its unclaimed batches in the low.
    end: int = 0  # The thread's queue ends before this batch.
    job_number: int = 0  # The job whose description is in the thread's workspace.
