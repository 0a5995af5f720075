"""From a kernel to PTX, by the short way through Numba that `_support/lean.py` describes.

All that the package takes from the inside of numba-cuda's compiler is imported here. The kernels
and device functions stay ordinary `cuda.jit` functions, so *stock* Numba, with none of these short
cuts, can compile them too: see `stock_ptx`.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

from numba import cuda
from numba.cuda import codegen, compiler, dispatcher, lowering, typing, utils
from numba.cuda.core import (
    analysis,
    bytecode,
    config,
    funcdesc,
    ir_utils,
    rewrites,
    ssa,
    transforms,
    typed_passes,
)
from numba.cuda.core.callconv import CUDACallConv
from numba.cuda.core.compiler import _make_subtarget
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.core.targetconfig import ConfigStack
from numba.cuda.cudadrv import nvvm
from numba.cuda.datamodel.models import OpaqueModel
from numba.cuda.descriptor import cuda_target
from numba.cuda.extending import _Intrinsic
from numba.cuda.flags import CUDAFlags

from ...._plan.config import Capability
from ...._support.lean import Backend, Generator, Source, Translation, Types
from .errors import locating_errors
from .jit import DEBUG_OPTIONS

_DEBUG_SETTINGS = ("CUDA_DEBUGINFO_DEFAULT", "DEBUG", "DUMP_IR", "DUMP_LLVM", "DUMP_ASSEMBLY")


def ptx_of(kernel: Any, args: Types, capability: Capability) -> str:
    """Compile one of our kernels. With any of Numba's debug settings, stock Numba does it."""
    if config.OPT == 0 or any(getattr(config, name) for name in _DEBUG_SETTINGS):
        with locating_errors(kernel.py_func):
            return stock_ptx(kernel, args, capability, **DEBUG_OPTIONS)
    with compiling_for(capability):
        backend = _backend()
        with utils.numba_target_override(), ConfigStack().enter(backend.flags):
            translation, _, _ = backend.translate(Source(kernel.py_func), args, is_kernel=True)

    functions = translation.with_all_callees()
    texts = [function.code for function in functions]
    libraries = (library for function in functions for library in function.libraries)
    texts += dict.fromkeys(text for each in libraries for text in _texts_of(each))
    unit = nvvm.CompilationUnit({"opt": 3, "arch": "compute_{}{}".format(*capability)})
    for text in texts:
        unit.add_module(nvvm.llvm_replace(text).encode())
    unit.lazy_add_module(nvvm.LibDevice().get())
    return str(unit.compile().decode().strip("\0").strip())


@cache
def _texts_of(library: Any) -> list[str]:
    """Return the LLVM IR of a function that stock Numba has compiled, such as a scalar's `view`."""
    for module in library.modules:
        for function in module.functions:
            if not function.is_declaration:
                function.linkage = "linkonce_odr"  # NVVM then drops it once it is inlined.
    return sorted(map(str, library.modules))


def stock_ptx(kernel: Any, args: Types, capability: Capability, **options: object) -> str:
    """Compile any kernel as `cuda.jit` would, with no GPU."""
    with compiling_for(capability):
        ptx, _ = cuda.compile(kernel, args, device=False, abi="numba", cc=capability, **options)
    return str(ptx)


def stock_code(kernel: Any, args: Types, capability: Capability) -> tuple[str, bytes]:
    """Return the PTX and the machine code that a launch of any kernel would make, with no GPU.

    Unlike `stock_ptx`, this follows all the kernel's options, and links as Numba does. Its
    link-time optimisation can change the number of registers.
    """
    thread = threading.current_thread()
    target = (*capability, "a" if capability >= (9, 0) else "")  # As Numba names a real GPU's.
    with compiling_for(capability):
        # The linking step asks for the current device by another route, so it is answered too.
        ask = codegen.CUDACodeLibrary._ensure_cc
        codegen.CUDACodeLibrary._ensure_cc = lambda library, given: ask(
            library, given or (target if threading.current_thread() is thread else None)
        )
        try:
            options = kernel.targetoptions | {"link": list(kernel.targetoptions.get("link", ()))}
            library = dispatcher._Kernel(kernel.py_func, args, **options).library
            return str(library.get_asm_str()), bytes(library.get_cubin().code)
        finally:
            codegen.CUDACodeLibrary._ensure_cc = ask


@contextmanager
def compiling_for(capability: Capability) -> Iterator[None]:
    """Make Numba compile for `capability` in this thread, without asking a GPU.

    Numba takes a device function's target from the current device. To ask it, Numba would make a
    context on the first GPU, or fail if there is none.
    """
    with global_compiler_lock:
        ask = dispatcher.get_current_device
        thread = threading.current_thread()
        gpu = SimpleNamespace(compute_capability=capability)
        dispatcher.get_current_device = lambda: (
            gpu if threading.current_thread() is thread else ask()
        )
        try:
            yield
        finally:
            dispatcher.get_current_device = ask


class _GpuBackend(Backend):
    """The parts of numba-cuda's own copy of Numba's compiler that `_support/lean.py` needs."""

    def __init__(self) -> None:
        cuda_target.target_context.refresh()
        self.flags = flags = CUDAFlags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.forceinline = True
        flags.error_model = "numpy"
        flags.nvvm_options = {"opt": 3, "fastmath": False}
        # Numba reads this only for atomics and for fast maths, so one value serves every GPU.
        flags.compute_capability = (7, 5)
        target = _make_subtarget(cuda_target.target_context, flags)
        describe = funcdesc.PythonFunctionDescriptor.from_specialized_function
        numba = SimpleNamespace(
            ByteCode=bytecode.ByteCode,
            FunctionIdentity=bytecode.FunctionIdentity,
            Interpreter=compiler.CUDABytecodeInterpreter,
            Lower=lowering.Lower,
            OpaqueModel=OpaqueModel,
            PreLowerStripPhis=typed_passes.PreLowerStripPhis,
            build_definitions=ir_utils.build_definitions,
            canonicalize_cfg=transforms.canonicalize_cfg,
            dead_branch_prune=analysis.dead_branch_prune,
            describe=partial(describe, call_conv=CUDACallConv(target), abi_info={}),
            fold_arguments=typing.fold_arguments,
            reconstruct_ssa=ssa.reconstruct_ssa,
            rewrite_registry=rewrites.rewrite_registry,
            type_inference_stage=typed_passes.type_inference_stage,
        )
        super().__init__(numba, target)

    def source_of(self, value: Any) -> Source | None:
        if isinstance(value, dispatcher.CUDADispatcher) and "is_ours" in vars(value):
            return Source(value.py_func)
        if isinstance(value, _Intrinsic) and value.__module__.startswith("numba_softmax."):
            return Source(value._defn, is_intrinsic=True)
        return None

    def translate(
        self, source: Source, args: Types, *, is_kernel: bool = False
    ) -> tuple[Translation, Any, Generator]:
        with locating_errors(source.function):
            return super().translate(source, args, is_kernel=is_kernel)

    def code_of(self, lowering: Any, source: Source, *, is_kernel: bool) -> str:
        if is_kernel:
            compiler.kernel_fixup(lowering.function, debug=False)
        return str(lowering.module)


_backend = cache(_GpuBackend)
