"""The memory that a pool's threads share, as Python and the compiled code both see it.

The memory holds a `PoolHeader`, the count of unfinished batches, and a `Worker` for each thread.
Every field is an int64.
"""

from typing import NamedTuple

# Each record has this many bytes to itself, which avoids false sharing of cache lines. Workspaces
# are rounded up to a multiple of it for the same reason.
SPACING = 128
UNFINISHED = SPACING  # The offset of the count of unfinished batches.
FIRST_WORKER = 2 * SPACING  # The offset of the first `Worker`.
# The values of a thread's `signal`: it is awake and has had none, it has had one, or it sleeps.
WAITING, SIGNALLED, ASLEEP = range(3)


class Job(NamedTuple):
    """The tasks in `range(first, end)`. The leader writes this record, and all threads read it."""

    unit: int  # The address of the compiled unit that does the tasks.
    own_workspace: int  # The leader's workspace, which starts with the call's description.
    description_bytes: int
    # The workspaces of threads 1 and up. After them comes a copy of the description for the workers
    # to copy from, since the leader changes its own as it works.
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
    is_busy: int = 0  # 1 while a caller has the pool.
    job: int = 0  # The current job's address.
    job_number: int = 0  # It counts the jobs.
    # A copy of the job's `threads`, which is safe to read after the job has ended.
    threads: int = 0


class Worker(NamedTuple):
    """One thread's record. The leader has one too."""

    pool: int  # The pool's address.
    thread: int
    lock: int  # The lock that the thread sleeps on.
    signal: int = WAITING
    # The low 32 bits count the batches in the thread's queue that are not yet claimed. The high 32
    # hold the job's `threads`, so that one atomic operation both checks that and claims a batch.
    queue: int = 0
    end: int = 0  # The number of the first batch after the queue's.
    job_number: int = 0  # The job whose description is in the thread's workspace.
