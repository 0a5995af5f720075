"""From a unit to an object file, with Numba. The code calls no library, so it loads anywhere."""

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
    """Return the unit in LLVM's form, without the helpers that have been inlined into it."""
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

    Numba's own convention puts places for a result and for an exception before the arguments.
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
