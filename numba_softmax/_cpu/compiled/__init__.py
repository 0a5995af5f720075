"""The units' source, and compiling a unit to an object file. Importing this folder imports Numba.

The files are:

    driver_loop.py    The driver loop.
    tile_maths.py     The tile maths, from the loops of `loops.py` and the readers of `views.py`.
    converters.py     The converters, with the 16-bit floats that Numba lacks on the CPU.
    pool_threads.py   The pool's leader and worker, built on `atomics.py`.
    copier.py         The copier.
    in_njit.py        Not a unit: the functions that a user's own `njit` code can call.
    stretches.py      A reduction with no tiles, for `in_njit.py` and for ragged groups.
    elementary.py     exp, log and tanh, in forms that vectorise.
    intrinsics.py     Loads and stores at raw addresses, and what else Numba lacks.
    jit.py            The decorator that marks all these functions, and their way through Numba.

A unit calls no library by name, so its object file loads into any process, with or without Numba.
"""

from llvmlite import binding as llvm
from numba import types

from ..._operations.interface import Function
from ..add_ons import own_programs_of
from ..machine import ENTRY_POINT, target_machine
from ..units import (
    COPIER,
    DRIVER_LOOP,
    POOL_LEADER,
    POOL_WORKER,
    Converter,
    Routine,
    TileMaths,
    Unit,
)
from .converters import converter_for
from .copier import copier
from .driver_loop import driver_loop
from .jit import module_of
from .pool_threads import lead, serve
from .tile_maths import tile_maths_for

_ROUTINES: dict[Routine, Function] = {
    COPIER: copier,
    DRIVER_LOOP: driver_loop,
    POOL_LEADER: lead,
    POOL_WORKER: serve,
}


def to_object(unit: Unit) -> bytes:
    return bytes(target_machine().emit_object(to_module(unit)))


def to_module(unit: Unit) -> llvm.ModuleRef:
    """Return the unit as an optimised LLVM module, whose only visible symbol is `ENTRY_POINT`."""
    match unit:
        case TileMaths():
            function = tile_maths_for(unit)
        case Converter():
            function = converter_for(unit)
        case Routine():
            function = _ROUTINES[unit]
        case _:
            add_on = own_programs_of(unit.operation)
            assert add_on is not None
            function = add_on.function(unit)
    module, name, _ = module_of(function, (types.int64,) * unit.arguments)
    module.link_in(_c_entry_point(name, unit.arguments))
    module.get_function(name).linkage = "internal"
    builder = llvm.create_pass_builder(target_machine(), llvm.PipelineTuningOptions(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    return module


def _c_entry_point(name: str, arguments: int) -> llvm.ModuleRef:
    """Return a C function of integers that calls the function `name`.

    That one has Numba's calling convention, with pointers for a result and an exception first.
    """
    integers = ", ".join(f"i64 %a{k}" for k in range(arguments))
    return llvm.parse_assembly(f"""
        declare i32 @"{name}"(ptr, ptr, {integers})
        define void @{ENTRY_POINT}({integers}) {{
            %result = alloca ptr
            %exception = alloca ptr
            call i32 @"{name}"(ptr %result, ptr %exception, {integers})
            ret void
        }}""")
