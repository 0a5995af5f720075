"""Threads that share a call's tasks, and never need the GIL.

Waking a Python thread takes longer than the softmax of a megabyte, and threads wake one at a time.
So the pool's threads are the system's own, and run only compiled code. Numba's thread pools will
not do: one aborts when two threads call it, one when the process forks, and the third has to be
installed separately.

The caller is thread 0. It gives each thread a queue of neighbouring batches of tasks, so a thread
meets the same memory in call after call, and it wakes the first few threads, which wake the rest.
A thread that empties its queue takes from the others'. So the caller never waits for a thread that
is slow to wake, but only for batches that are under way. A second caller that finds the pool busy
does its job alone.
"""

import ctypes
import struct
import sys
from ctypes import c_int, c_long, c_size_t, c_void_p
from typing import Any

from .._plan import table
from .._support import forks
from .._support.integers import round_up
from .._support.interrupts import uninterrupted
from .code import address_of, function_of
from .pool_memory import FIRST_WORKER, SPACING, Job, PoolHeader, Worker
from .units import POOL_LEADER, POOL_WORKER
from .workspace import AlignedMemory


def _from_python(name: str, *result_and_arguments: Any) -> Any:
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
    def __init__(self, size: int) -> None:
        self.lead = function_of(POOL_LEADER)
        self.workspaces = AlignedMemory(0)
        self.started = 1  # Threads, with the caller.

        # The pool's memory is never freed, since the threads outlast the interpreter.
        memory = _allocate_zeros(FIRST_WORKER + (size + 1) * SPACING, 1)
        self.address = round_up(memory, SPACING)
        functions = _acquire_lock, _release_lock, _yield_core
        _write(self.address, PoolHeader(*(ctypes.cast(f, c_void_p).value or 0 for f in functions)))
        for thread in range(size):
            lock = _new_lock()
            _acquire_lock(lock, 1)  # Held from the start, so that a thread can sleep on the lock.
            _write(self._worker_address(thread), Worker(self.address, thread, lock))

    def run_job(
        self,
        unit: int,
        workspace: int,
        description_bytes: int,
        workspace_bytes: int,
        threads: int,
        tasks: range,
    ) -> None:
        """Do the tasks, `tasks.step` at a time, with the unit at the address `unit`.

        `workspace` is the caller's, and starts with the call's description.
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
        job = _pack_job(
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

        If the system refuses to start a thread, the others empty its queue.
        """
        serve = address_of(POOL_WORKER)
        with _starting:
            first = self.started
            self.started = max(first, threads)
        for thread in range(first, threads):
            _start_thread(serve, self._worker_address(thread))

    def _worker_address(self, thread: int) -> int:
        return self.address + FIRST_WORKER + thread * SPACING


def _write(address: int, record: tuple[int, ...]) -> None:
    (ctypes.c_int64 * len(record)).from_address(address)[:] = list(record)


pool_of_size = forks.cache(
    ThreadPool
)  # A forked child has none of the threads, so it makes its own.
