"""Loading a unit's machine code into this process, from the disk cache or the compiler."""

import ctypes
from collections.abc import Callable
from functools import cache

from llvmlite import binding as llvm

from .._support import disk_cache, forks
from .._support.compiling import compiling
from .._support.interrupts import uninterrupted
from .machine import ENTRY_POINT, processor, target_machine
from .workspace import Converter, Routine, Unit

_loading = forks.lock()
_engines: dict[Unit, llvm.ExecutionEngine] = {}  # Each owns the memory that its code is in.


@cache
def function_of(unit: Unit) -> Callable[..., None]:
    """Return a unit as a function of integers, which releases the GIL while it runs."""
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * unit.arguments)(address_of(unit))


@cache
@uninterrupted()
def address_of(unit: Unit) -> int:
    def build() -> bytes:
        from numba import config  # Slow to load, and not needed if the cache has the code.

        if config.DISABLE_JIT:
            raise RuntimeError("this call has to be compiled, but NUMBA_DISABLE_JIT is set")
        with compiling(f"{unit} for the CPU"):
            from .compiled import to_object

            return to_object(unit)

    with _loading:
        if unit not in _engines:
            if isinstance(unit, Routine | Converter) or unit.operation.is_in_package:
                code = disk_cache.cached(_fingerprint() + repr(unit).encode(), build)
            else:
                code = build()
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _engines[unit] = engine
        return _engines[unit].get_function_address(ENTRY_POINT)


@cache
def _fingerprint() -> bytes:
    machine = repr((llvm.get_process_triple(), processor())).encode()
    return disk_cache.fingerprint(["_cpu"], ["numba", "llvmlite"]) + machine
