"""Threads that share a call's tasks, and never need the GIL.

Waking a Python thread takes longer than the softmax of a megabyte, and the GIL lets only one wake
at a time. So the pool's threads are plain system threads, which run only compiled code. None of
Numba's three threading layers will do: "workqueue" aborts when two threads call it, GNU OpenMP
aborts after a fork, and TBB has to be installed separately.

The caller is thread 0, the *leader*, and the others are *workers*. The leader gives each thread a
queue of neighbouring batches of tasks, so that a thread meets the same memory in call after call.
It then wakes the first few workers, which wake the rest. A thread that has emptied its own queue
takes batches from the others. So the leader never waits for a worker that is slow to wake, but only
for batches that are under way. A second caller that finds the pool busy does its job alone.

This file starts the threads and hands them jobs. What they run is in `compiled/pool_threads.py`.
"""

import ctypes
import struct
import sys
from ctypes import c_int, c_long, c_size_t, c_void_p
from typing import Any

from .._support import forks
from .._support.integers import round_up
from .._support.interrupts import uninterrupted
from . import table
from .code import address_of, function_of
from .pool_memory import FIRST_WORKER, SPACING, Job, PoolHeader, Worker
from .units import POOL_LEADER, POOL_WORKER
from .workspace import AlignedMemory


def _from_python(name: str, *result_and_arguments: Any) -> Any:
    """Return a function of Python's C API, given the C types of its result and its arguments."""
    return ctypes.PYFUNCTYPE(*result_and_arguments)((name, ctypes.pythonapi))


# Python's C API has threads and locks that work without the GIL, on every system.
_allocate_zeros = _from_python("PyMem_RawCalloc", c_void_p, c_size_t, c_size_t)
_start_thread = _from_python("PyThread_start_new_thread", c_long, c_void_p, c_void_p)
_new_lock = _from_python("PyThread_allocate_lock", c_void_p)
_acquire_lock = _from_python("PyThread_acquire_lock", c_int, c_void_p, c_int)
_release_lock = _from_python("PyThread_release_lock", None, c_void_p)
if sys.platform == "win32":
    _yield_core = ctypes.windll.kernel32.SwitchToThread
else:
    _yield_core = ctypes.CDLL(None).sched_yield

_pack_job = struct.Struct(f"{len(Job._fields)}q").pack
_starting = forks.lock()


class ThreadPool:
    """Up to `size` threads, with the caller's. A worker is started when a job first needs it."""

    def __init__(self, size: int) -> None:
        self.lead = function_of(POOL_LEADER)
        self.workspaces = AlignedMemory(0)  # The workers', which are kept from job to job.
        self.started = 1  # The number of threads so far, with the caller's.

        # The pool's memory is never freed, since the threads outlast the interpreter.
        memory = _allocate_zeros(FIRST_WORKER + (size + 1) * SPACING, 1)
        self.address = round_up(memory, SPACING)
        header = PoolHeader(
            acquire_lock=_c_address(_acquire_lock),
            release_lock=_c_address(_release_lock),
            yield_core=_c_address(_yield_core),
        )
        _write(self.address, header)
        for thread in range(size):
            lock = _new_lock()
            _acquire_lock(lock, 1)  # Held from the start, so that a thread can sleep on the lock.
            _write(
                self._worker_address(thread), Worker(pool=self.address, thread=thread, lock=lock)
            )

    def run_job(
        self,
        unit: int,
        workspace: int,
        description_bytes: int,
        workspace_bytes: int,
        threads: int,
        tasks: range,
    ) -> None:
        """Do the tasks with the unit at the address `unit`, and return when all are done.

        `tasks.step` is the size of a batch. `workspace` is the address of the caller's own, which
        starts with the call's description.
        """
        threads = min(threads, len(tasks))
        if self.started < threads:
            self._start(threads)
        # The local name keeps this memory alive if another caller replaces `self.workspaces`.
        workspaces = self.workspaces
        if workspaces.size < (size := (threads - 1) * workspace_bytes + description_bytes):
            workspaces = AlignedMemory(size)
            if workspace_bytes <= table.CPU_KEPT_WORKSPACE_BYTES:
                self.workspaces = workspaces
        job = _pack_job(  # The fields of a `Job`, in order.
            unit,
            workspace,
            description_bytes,
            workspaces.address,
            workspace_bytes,
            threads,
            tasks.start,
            tasks.stop,
            tasks.step,
        )
        self.lead(self.address, job)

    @uninterrupted()
    def _start(self, threads: int) -> None:
        """Grow the pool to `threads` threads.

        It does no harm if the system refuses to start one, since the others will empty its queue.
        """
        serve = address_of(POOL_WORKER)
        with _starting:
            first = self.started
            self.started = max(first, threads)
        for thread in range(first, threads):
            _start_thread(serve, self._worker_address(thread))

    def _worker_address(self, thread: int) -> int:
        return self.address + FIRST_WORKER + thread * SPACING


def _c_address(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0


def _write(address: int, record: tuple[int, ...]) -> None:
    (ctypes.c_int64 * len(record)).from_address(address)[:] = list(record)


# A forked child has none of its parent's threads, so it makes a pool of its own.
pool_of_size = forks.cache(ThreadPool)
