"""Compiling a unit's many small functions quickly.

By default Numba optimises every function and generates its machine code, and then does both again
in each caller. Here Numba only translates each to LLVM's form, and the unit is optimised once.
"""

from typing import Any

import numba
from llvmlite.binding import ModuleRef
from numba.core import typed_passes, untyped_passes
from numba.core.codegen import CPUCodegen, JITCodeLibrary
from numba.core.compiler import CompilerBase
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager

from ..._operations.interface import Function

# Numba's own passes, without those for what a unit never has, such as arrays and inner functions.
_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.IRLegalization,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


def jit(function: Function, **options: object) -> Any:
    """Compile a function that only compiled code may call.

    Division by zero gives infinity, as on the GPU. The function must allocate nothing, since it is
    compiled without reference counts.
    """
    lean = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    # `fastmath` is set here, or Numba would inherit it from the first caller, which may be a
    # user's.
    options = {"forceinline": True, "fastmath": False, **lean, **options}
    return numba.njit(error_model="numpy", pipeline_class=_Translator, **options)(function)


class _Translator(CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[PassManager]:
        state = self.state
        state.library = _Translation(state.targetctx.codegen(), state.func_id.func_qualname)
        # With no machine code there is no entry point, but Numba needs one as the function's key.
        # Any built-in method of an object that is unique to the function will do.
        state.targetctx.get_executable = lambda library, *_: library.__sizeof__
        pipeline = PassManager("numba_softmax")
        for each in _PASSES:
            pipeline.add_pass(each)
        pipeline.finalize()
        return [pipeline]


class _Translation(JITCodeLibrary):  # type: ignore[misc]
    """One function in LLVM's form, and the libraries of those that it calls."""

    def __init__(self, codegen: CPUCodegen, name: str) -> None:
        super().__init__(codegen, name)
        self.callees: list[JITCodeLibrary] = []
        self.module = self._final_module

    def add_llvm_module(self, module: ModuleRef) -> None:
        self.module.link_in(module)

    def add_linking_library(self, library: JITCodeLibrary) -> None:
        self.callees.append(library)

    def finalize(self) -> None:
        self._finalized = True

    @global_compiler_lock
    def linked_module(self) -> ModuleRef:
        """Return the function's code together with that of all that it calls."""
        libraries = [self]
        module = self.module.clone()
        for caller in libraries:  # The list grows as the loop goes.
            for callee in getattr(caller, "callees", ()):  # Numba's libraries are linked already.
                if callee not in libraries:
                    libraries.append(callee)
                    is_ours = isinstance(callee, _Translation)
                    code = callee.module if is_ours else callee._get_module_for_linking()
                    module.link_in(code, preserve=True)
        return module

    def _get_module_for_linking(self) -> ModuleRef:
        """Return the module that Numba links into an ordinary `njit` caller."""
        module = self.linked_module()
        for function in module.functions:
            if not function.is_declaration:
                function.linkage = "linkonce_odr"  # Another callee may define the same function.
        return module
