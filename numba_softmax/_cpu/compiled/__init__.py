"""From a unit to an object file, with Numba. The code calls no library, so it loads anywhere."""

from typing import Any

from llvmlite import binding as llvm
from numba import types

from ..code import ENTRY_POINT, this_machine
from ..desk import Mover, Stages, Unit
from .intrinsics import jit
from .movers import mover_for
from .stages import stages_for
from .walk import walk


def to_object(unit: Unit) -> bytes:
    return bytes(this_machine().emit_object(to_module(unit)))


def to_module(unit: Unit) -> Any:
    """Return the unit in LLVM's form, without the helpers that have been inlined into it."""
    if isinstance(unit, Stages):
        function = stages_for(unit)
    else:
        function = mover_for(unit) if isinstance(unit, Mover) else walk
    signature, compiled = (types.int64,) * unit.arguments, jit(function)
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
    passes.run(module, llvm.create_pass_builder(this_machine(), llvm.PipelineTuningOptions()))
    return module
