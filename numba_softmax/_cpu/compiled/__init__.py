"""From a unit to an object file, with Numba. The code calls no library, so it loads anywhere."""

from llvmlite import binding as llvm
from numba import types

from ..machine import ENTRY_POINT, target_machine
from ..workspace import Converter, Steps, Unit
from .converters import converter_for
from .driver_loop import driver_loop
from .intrinsics import jit
from .steps import steps_for


def to_object(unit: Unit) -> bytes:
    return bytes(target_machine().emit_object(to_module(unit)))


def to_module(unit: Unit) -> llvm.ModuleRef:
    """Return the unit in LLVM's form, without the helpers that have been inlined into it."""
    if isinstance(unit, Steps):
        function = steps_for(unit)
    else:
        function = converter_for(unit) if isinstance(unit, Converter) else driver_loop
    signature = (types.int64,) * unit.arguments
    compiled = jit(function)
    compiled.compile(signature)
    module = llvm.parse_assembly(compiled.inspect_llvm(signature))
    entry = module.get_function(compiled.overloads[signature].fndesc.mangled_name)
    entry.name = ENTRY_POINT
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != ENTRY_POINT:
            symbol.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_strip_dead_prototype_pass()
    passes.run(module, llvm.create_pass_builder(target_machine(), llvm.PipelineTuningOptions()))
    return module
