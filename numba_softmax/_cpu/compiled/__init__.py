"""From a unit to an object file, with Numba. The code calls no library, so it loads anywhere."""

from llvmlite import binding as llvm
from numba import types

from ..machine import ENTRY_POINT, target_machine
from ..workspace import Converter, DriverLoop, PoolThread, Steps, Unit
from .converters import converter_for
from .driver_loop import driver_loop
from .jit import jit
from .pool_thread import pool_thread
from .steps import steps_for


def to_object(unit: Unit) -> bytes:
    return bytes(target_machine().emit_object(to_module(unit)))


def to_module(unit: Unit) -> llvm.ModuleRef:
    """Return the unit in LLVM's form, without the helpers that have been inlined into it."""
    match unit:
        case Steps():
            function = steps_for(unit)
        case Converter():
            function = converter_for(unit)
        case DriverLoop():
            function = driver_loop
        case PoolThread():
            function = pool_thread
    signature = (types.int64,) * unit.arguments
    compiled = jit(function)
    compiled.compile(signature)
    result = compiled.overloads[signature]
    module = result.library.linked_module()
    entry = module.get_function(result.fndesc.mangled_name)
    entry.name = ENTRY_POINT
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != ENTRY_POINT:
            symbol.linkage = "internal"
    builder = llvm.create_pass_builder(target_machine(), llvm.PipelineTuningOptions(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    return module
