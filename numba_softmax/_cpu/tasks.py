"""Running a call's tasks, on the caller's thread alone or with the pool's threads.

The tasks are done in jobs. The caller's thread is in compiled code for the whole of a job, so
Python's signal handlers run only between two jobs, when no other thread is at work. If a handler
raises, as for Ctrl-C, nothing is therefore written after the call has ended.
"""

import threading

from . import table
from .code import address_of, function_of
from .pool import pool_of_size
from .tiling import Sharing
from .units import Unit
from .workspace import AlignedMemory

_NO_MEMORY = AlignedMemory(0)


class _OwnWorkspace(threading.local):
    """The workspace that each calling thread keeps from call to call, unless it is large."""

    memory = _NO_MEMORY


_own = _OwnWorkspace()


class TaskRunner:
    """Runs a unit that does a range of tasks, and whose arguments are `(workspace, first, end)`."""

    def __init__(self, unit: Unit, workspace_bytes: int, sharing: Sharing) -> None:
        self.function = function_of(unit)
        self.address = address_of(unit)
        self.workspace_bytes = workspace_bytes
        self.sharing = sharing

    def run_tasks(self, description: bytes, tasks: int) -> None:
        """Do the tasks from 0 to `tasks`. Each thread's workspace starts with `description`."""
        pool_size, threads, batch, job_tasks = self.sharing
        size = self.workspace_bytes
        # Take the workspace out of `_own` while it is in use, since a signal handler or a finalizer
        # may call this package on the same thread.
        kept = _own.memory
        _own.memory = _NO_MEMORY
        memory = kept if kept.size >= size else AlignedMemory(size)
        memory.bytes[: len(description)] = description
        for first in range(0, tasks, job_tasks):
            end = min(first + job_tasks, tasks)
            if threads == 1 or end - first <= batch:
                self.function(memory.address, first, end)
            else:
                job = range(first, end, batch)
                pool = pool_of_size(pool_size)
                pool.run_job(self.address, memory.address, len(description), size, threads, job)
        _own.memory = memory if size <= table.CPU_KEPT_WORKSPACE_BYTES else kept
