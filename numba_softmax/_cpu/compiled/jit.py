"""Turning our functions into LLVM modules for the CPU, by the short way of `_support/lean.py`.

Stock Numba would optimise every function and generate its machine code, and then do both again in
each caller. Here each function is only translated, and a whole unit is optimised once.

The passes of Numba's compiler that the CPU path uses are all imported here.
"""

import hashlib
from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import (
    analysis,
    bytecode,
    cgutils,
    compiler,
    fastmathpass,
    funcdesc,
    interpreter,
    ir_utils,
    lowering,
    rewrites,
    ssa,
    transforms,
    typed_passes,
    typing,
)
from numba.core.compiler_lock import global_compiler_lock
from numba.core.cpu import FastMathOptions
from numba.core.datamodel.models import OpaqueModel
from numba.core.registry import cpu_target
from numba.core.target_extension import target_override
from numba.core.targetconfig import ConfigStack
from numba.extending import _Intrinsic, intrinsic

from ..._operations.interface import Function
from ..._support.lean import Backend, Source, Types


class _Jitted:
    """What `jit` returns. Python cannot call it: only our other compiled functions can."""

    def __init__(self, source: Source) -> None:
        self.source = source


def jit(function: Any, *, is_inlined: bool = True, contracts: bool = False) -> Any:
    """Mark a function as one that our compiled code may call. See `Source` for the options.

    Division by zero gives infinity, as on the GPU. The function must allocate nothing, since it is
    compiled without reference counts.
    """
    return _Jitted(Source(function, is_inlined=is_inlined, contracts=contracts))


@global_compiler_lock
def module_of(function: Any, args: Types) -> tuple[llvm.ModuleRef, str, Any]:
    """Return a module with a function and all that it calls, the function's name and its signature.

    Only that function is visible outside the module. As in Numba, it takes pointers for its
    result and for an exception before its arguments, and returns a status.
    """
    backend = _backend()
    with target_override("cpu"), ConfigStack().enter(backend.flags):
        translation, signature, _ = backend.translate(Source(function), args)
    module = translation.code.clone()
    module.get_function(translation.name).linkage = "external"
    _, *callees = functions = translation.with_all_callees()
    libraries = dict.fromkeys(library for each in functions for library in each.libraries)
    for callee in callees:
        module.link_in(callee.code, preserve=True)
    for library in libraries:
        module.link_in(library._get_module_for_linking(), preserve=True)
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != translation.name:
            symbol.linkage = "internal"
    return module, translation.name, signature


def for_njit(function: Function, count: int) -> Function:
    """Return an intrinsic with which stock `njit` code can call one of our functions.

    The function takes `count` int64 arguments, and the intrinsic takes them as one tuple.
    """
    args = (types.int64,) * count
    module, name, signature = module_of(function, args)
    # Numba may cache the user's code, and load it into a process that has compiled other functions
    # of ours. So the name is a hash of the code, which no different code can have.
    unique_name = "numba_softmax_" + hashlib.sha256(module.as_bitcode()).hexdigest()
    entry = module.get_function(name)
    entry.name, entry.linkage = unique_name, "weak_odr"
    result = signature.return_type

    def generate(context: Any, builder: ir.IRBuilder, _: Any, packed: Sequence[Any]) -> ir.Value:
        context.active_code_library.add_llvm_module(module.clone())
        function_type = context.call_conv.get_function_type(result, args)
        callee = cgutils.get_or_insert_function(builder.module, function_type, unique_name)
        values = cgutils.unpack_tuple(builder, packed[0])
        return context.call_conv.call_function(builder, callee, result, args, values)[1]

    return intrinsic(lambda context, integers: (result(types.Tuple(args)), generate))


class _CpuBackend(Backend):
    def __init__(self) -> None:
        cpu_target.target_context.refresh()
        self.flags = flags = compiler.Flags()
        flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.forceinline = True
        flags.error_model = "numpy"
        flags.nrt = False
        flags.fastmath = FastMathOptions(False)
        numba = SimpleNamespace(
            ByteCode=bytecode.ByteCode,
            FunctionIdentity=bytecode.FunctionIdentity,
            Interpreter=interpreter.Interpreter,
            Lower=lowering.Lower,
            OpaqueModel=OpaqueModel,
            PreLowerStripPhis=typed_passes.PreLowerStripPhis,
            build_definitions=ir_utils.build_definitions,
            canonicalize_cfg=transforms.canonicalize_cfg,
            dead_branch_prune=analysis.dead_branch_prune,
            describe=funcdesc.PythonFunctionDescriptor.from_specialized_function,
            fold_arguments=typing.fold_arguments,
            reconstruct_ssa=ssa.reconstruct_ssa,
            rewrite_registry=rewrites.rewrite_registry,
            type_inference_stage=typed_passes.type_inference_stage,
        )
        target = compiler._make_subtarget(cpu_target.target_context, flags)
        super().__init__(numba, target.subtarget(enable_nrt=False))

    def source_of(self, value: Any) -> Source | None:
        if isinstance(value, _Intrinsic) and value.__module__.startswith("numba_softmax."):
            return Source(value._defn, is_intrinsic=True)
        return value.source if isinstance(value, _Jitted) else None

    def code_of(self, lowering: Any, source: Source, *, is_kernel: bool) -> llvm.ModuleRef:
        if source.contracts:
            fastmathpass.rewrite_module(lowering.module, FastMathOptions({"contract"}))
        return llvm.parse_assembly(str(lowering.module))


_backend = cache(_CpuBackend)
