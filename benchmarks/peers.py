"""Other softmaxes. Each takes a case and returns a function of its operands, or None if it can't.

A function is given the inputs and a buffer for the result, and returns the result.
"""

import ctypes
import gc
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import torch

from numba_softmax._support.dtypes import SIZES
from numba_softmax.bench._peers import ON_TENSORS, _Unsynchronised

from .formulas import in_torch


def eager(case, options=None):
    function = in_torch(case, options)
    return lambda *operands: function(*operands[:-1])


def compiled(case, options=None):
    torch.compiler.reset()
    function = torch.compile(in_torch(case, options), dynamic=False)
    return lambda *operands: function(*operands[:-1])


def of_rows(name):
    """Return the peer for one of the libraries that `bench.peers` knows, which take only rows."""
    _, module, function = ON_TENSORS[name]

    def make(case):
        if case.operation != "softmax" or case.axis != -1 or case.dtype == "float64":
            return None
        return lambda x, out: function(import_module(module), x)

    return make


@cache
def _cudnn():
    torch.backends.cudnn.version()  # PyTorch loads its own copy of the library, and we use that.
    library, handle = ctypes.CDLL("libcudnn.so.9"), ctypes.c_void_p()
    library.cudnnCreate(ctypes.byref(handle))
    return library, handle


def cudnn(case):
    if case.per_row:
        return None
    (library, handle), layout, tensor = _cudnn(), case.layout, ctypes.c_void_p()
    inner = layout.kept[0].size if layout.is_columns else 1
    kind = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 9}[case.dtype]
    library.cudnnCreateTensorDescriptor(ctypes.byref(tensor))
    library.cudnnSetTensor4dDescriptor(
        tensor, 0, kind, layout.rows // inner, layout.length, inner, 1
    )
    real = ctypes.c_double if SIZES[case.dtype] == 8 else ctypes.c_float
    one, zero = ctypes.byref(real(1)), ctypes.byref(real(0))
    algorithm, over_channels = 2 if case.operation == "log_softmax" else 1, 1
    function = library.cudnnSoftmaxForward if case.inputs == 1 else library.cudnnSoftmaxBackward

    def call(*operands):
        *inputs, out = [(tensor, ctypes.c_void_p(operand.data_ptr())) for operand in operands]
        library.cudnnSetStream(handle, ctypes.c_void_p(torch.cuda.current_stream().cuda_stream))
        described = [each for pair in reversed(inputs) for each in pair]
        if status := function(handle, algorithm, over_channels, one, *described, zero, *out):
            raise RuntimeError(f"cuDNN status {status}")
        return operands[-1]

    return call


def cupy_scipy(case):
    if case.inputs == 2 or case.dtype == "bfloat16":
        return None
    import cupy
    from cupyx.scipy import special

    def call(x, out):
        with cupy.cuda.Stream.from_external(torch.cuda.current_stream()):
            result = getattr(special, case.operation)(
                cupy.asarray(_Unsynchronised(x)), axis=case.axis
            )
        return torch.as_tensor(_Unsynchronised(result), device="cuda")

    return call


def jax_function(case):
    """JAX cannot be captured from outside, so this takes and gives JAX arrays."""
    import jax

    if case.inputs == 2 or case.dtype == "float64":
        return None
    return jax.jit(lambda x: getattr(jax.nn, case.operation)(x, axis=case.axis))


_PEERS = {
    "torch": ("torch", eager),
    "compile": ("triton", compiled),
    "cuDNN": ("torch", cudnn),
    **{name: (ON_TENSORS[name][0], of_rows(name)) for name in ("Liger", "QuACK", "FlashInfer")},
    "CuPy": ("cupy", cupy_scipy),
    "JAX": ("jax", jax_function),
}
INSTALLED = {name: make for name, (module, make) in _PEERS.items() if find_spec(module)}


def peer(name, case, options):
    """Return an installed peer's function, or None. Only PyTorch can spell out the options."""
    if not case.is_fused:
        return INSTALLED[name](case)
    return INSTALLED[name](case, options) if name in ("torch", "compile") else None


def release_memory():
    gc.collect()
    torch.cuda.empty_cache()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()
