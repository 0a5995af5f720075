"""Loading a unit's machine code into this process, from the disk cache or the compiler."""

import ctypes
from collections.abc import Callable
from functools import cache

from llvmlite import binding as llvm

from .._support import disk_cache, forks
from .._support.compiling import compiling
from .._support.interrupts import uninterrupted
from .machine import ENTRY_POINT, processor, target_machine
from .units import Converter, Routine, Unit

_loading = forks.lock()
_engines: dict[Unit, llvm.ExecutionEngine] = {}  # Each owns the memory that its code is in.


@cache
def function_of(unit: Unit) -> Callable[..., None]:
    """Return a unit as a Python function of integers, which releases the GIL while it runs."""
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * unit.arguments)(address_of(unit))


@cache
@uninterrupted()
def address_of(unit: Unit) -> int:
    """Return the address of a unit's C function. The first use loads or compiles it."""
    with _loading:
        if unit not in _engines:
            key = key_of(unit)
            code = build(unit) if key is None else disk_cache.cached(key, lambda: build(unit))
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _engines[unit] = engine
        return _engines[unit].get_function_address(ENTRY_POINT)


def build(unit: Unit) -> bytes:
    """Compile a unit to an object file, whatever the disk cache holds."""
    with compiling(str(unit), "CPU"):
        from numba import config  # Slow to load, and not needed if the cache has the code.

        if config.DISABLE_JIT:
            raise RuntimeError("this call has to be compiled, but NUMBA_DISABLE_JIT is set")
        from .compiled import to_object

        return to_object(unit)


def key_of(unit: Unit) -> bytes | None:
    """Return a unit's key in the disk cache, or None if the cache must not keep it.

    The key covers only this package's source, so it would miss a change to a user's own operation.
    """
    is_ours = isinstance(unit, Routine | Converter) or unit.operation.is_in_package
    return _fingerprint() + repr(unit).encode() if is_ours else None


@cache
def _fingerprint() -> bytes:
    machine = repr((llvm.get_process_triple(), processor())).encode()
    return disk_cache.fingerprint(["numba", "llvmlite"]) + machine
