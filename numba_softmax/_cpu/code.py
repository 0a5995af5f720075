"""Loading a unit's machine code into this process, from the disk cache or the compiler."""

from functools import cache
from typing import Any

from llvmlite import binding as llvm

from .. import _cache, _forks
from .desk import Unit

ENTRY_POINT = "numba_softmax_unit"
_loading = _forks.lock()
_engines: dict[Unit, Any] = {}  # Each owns the memory that its code is in.


def address_of(unit: Unit) -> int:
    def build() -> bytes:
        from numba import config

        if config.DISABLE_JIT:
            raise RuntimeError("this call has to be compiled, but NUMBA_DISABLE_JIT is set")
        from .compiled import to_object

        return to_object(unit)

    with _loading:
        if unit not in _engines:
            code = _cache.cached(_fingerprint() + repr(unit).encode(), build)
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), this_machine())
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _engines[unit] = engine
        return _engines[unit].get_function_address(ENTRY_POINT)


def this_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(*_processor(), opt=2, codemodel="jitdefault", jit=True)


def _processor() -> tuple[str, str]:
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


@cache
def _fingerprint() -> bytes:
    sources = ("_cpu/code.py", "_cpu/desk.py", "_cpu/compiled/*.py")
    machine = repr((llvm.get_process_triple(), _processor())).encode()
    return _cache.fingerprint(sources, ("numba", "llvmlite")) + machine
