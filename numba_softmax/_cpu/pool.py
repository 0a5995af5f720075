"""Threads that share a call's tasks, and never need the GIL.

Waking a Python thread takes longer than the softmax of a megabyte, and threads wake one at a time.
So each of these stays inside one compiled function for good. Numba's own thread pools will not do:
one aborts when two threads call it, one when the process forks, and the third has to be installed
separately.

The caller is thread 0. It gives each thread a queue of neighbouring batches of tasks, so a thread
meets the same memory in call after call, and it wakes the first few threads, which wake the rest.
A thread that empties its queue takes from the others'. So the caller never waits for a thread that
is slow to wake, but only for batches that are under way. A second caller that finds the pool busy
does its job alone.
"""

import ctypes
import struct
import sys
import threading
from contextlib import suppress
from typing import Any

from .._support import forks
from .._support.interrupts import uninterrupted
from .aligned import AlignedMemory
from .code import address_of, function_of
from .pool_memory import SPACING, Job, PoolHeader, Worker
from .workspace import DriverLoop, PoolThread

_pack_job = struct.Struct(f"{len(Job._fields)}q").pack
_python = ctypes.pythonapi  # Its locks work without the GIL, on every system.
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", _python))
_acquire_lock = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", _python)
)
if sys.platform == "win32":
    _yield_core = ctypes.windll.kernel32.SwitchToThread
else:
    _yield_core = ctypes.CDLL(None).sched_yield


class Pool:
    def __init__(self, size: int) -> None:
        self.size = size
        self.pool_thread = function_of(PoolThread())
        self.driver_loop = address_of(DriverLoop())
        self.workspaces = AlignedMemory(0)
        self.started = 1  # Threads, with the caller.
        self.starting = threading.Lock()

        self.shared = AlignedMemory((2 + size) * SPACING)
        self.shared.bytes[:] = bytes(self.shared.size)
        functions = _acquire_lock, _python.PyThread_release_lock, _yield_core
        self._write(0, PoolHeader(*map(_address_of_c_function, functions)))
        for thread in range(size):
            lock = _new_lock()
            _acquire_lock(lock, 1)  # So that the next to ask for it sleeps.
            self._write(2 + thread, Worker(lock))

    def run(
        self,
        workspace: int,
        description_bytes: int,
        workspace_bytes: int,
        threads: int,
        tasks: range,
    ) -> None:
        """Do the tasks, `tasks.step` at a time, of the call that `workspace` describes."""
        if self.started < threads:
            self._start(threads)
        # Any thread may join in, if it is late from the last job. This name keeps the memory alive
        # if another caller replaces it.
        workspaces = self.workspaces
        if workspaces.size < self.size * workspace_bytes:
            workspaces = self.workspaces = AlignedMemory(self.size * workspace_bytes)
        job = _pack_job(
            self.driver_loop,
            workspace,
            description_bytes,
            workspaces.address,
            workspace_bytes,
            threads,
            tasks.start,
            tasks.stop,
            tasks.step,
        )
        self.pool_thread(self.shared.address, 0, job)

    @uninterrupted()
    def _start(self, threads: int) -> None:
        # A thread that cannot be started, as when Python shuts down, leaves its queue to the rest.
        with self.starting, suppress(RuntimeError):
            while self.started < threads:
                name = f"numba_softmax_{self.started}"
                threading.Thread(None, self._serve, name, (self.started,), daemon=True).start()
                self.started += 1

    def _serve(self, thread: int) -> None:
        self.pool_thread(self.shared.address, thread, 0)

    def _write(self, place: int, record: tuple[int, ...]) -> None:
        struct.pack_into(f"{len(record)}q", self.shared.bytes, place * SPACING, *record)


def _address_of_c_function(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


pool_of_size = forks.cache(Pool)  # A forked child has none of the threads, so it makes its own.
