"""Other libraries' softmaxes along the last axis, as functions of one kind of array.

Each imports its library when it is first called, so a broken one only marks its own line.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from .._api.softmax import softmax
from .._arrays.adapters import gpu_library
from .._arrays.download import to_host
from .._cuda.presence import SIMULATED
from .._support.dtypes import Array, name_of

Function = Callable[[Array], Any]


def peers(x: Array) -> dict[str, Function]:
    """Return our softmax along the last axis, and then each installed library's for `x`'s device.

    Those are SciPy's, PyTorch's and JAX's on the host. On a GPU they are PyTorch's, CuPy's,
    QuACK's, FlashInfer's and Liger's, or JAX's for its own arrays.

    >>> from numba_softmax import bench
    >>> list(bench.peers(np.zeros((2, 3))))[:2]
    ['numba_softmax', 'SciPy']
    """
    others: dict[str, tuple[str, Function]]
    if hasattr(x, "block_until_ready"):
        others = {"JAX": ("jax", _in_jax)}
    elif gpu_library(x) and not SIMULATED:
        others = {name: (package, _on_gpu(name)) for name, (package, *_) in ON_TENSORS.items()}
        others["CuPy"] = "cupy", _in_cupy
    else:
        others = {"SciPy": ("scipy", _in_scipy), "PyTorch": ("torch", _in_torch)}
        others["JAX"] = "jax", _in_jax_on_host
    installed = {
        name: function for name, (package, function) in others.items() if find_spec(package)
    }
    return {"numba_softmax": softmax, **installed}


# Each one's package, its module, and its softmax of the rows of a tensor, given that module.
ON_TENSORS: dict[str, tuple[str, str, Callable[[Any, Array], Array]]] = {
    "PyTorch": ("torch", "torch", lambda module, x: module.softmax(x, -1)),
    "QuACK": ("quack", "quack", lambda module, x: module.softmax(x.flatten(0, -2)).view(x.shape)),
    "FlashInfer": (
        "flashinfer",
        "flashinfer.sampling",
        lambda module, x: module.softmax(x.flatten(0, -2)).view(x.shape),
    ),
    "Liger": (
        "liger_kernel",
        "liger_kernel.ops.softmax",
        lambda module, x: module.LigerSoftmaxFunction.apply(x),
    ),
}


def _on_gpu(name: str) -> Function:
    _, module, of_rows = ON_TENSORS[name]

    def function(x: Array) -> Array:
        import torch

        if isinstance(x, torch.Tensor):
            return of_rows(import_module(module), x)
        with torch.cuda.stream(torch.cuda.ExternalStream(_stream_of(x))):
            tensor = torch.as_tensor(_Unsynchronised(x), device="cuda")
            return of_rows(import_module(module), tensor.view(getattr(torch, x.dtype.name)))

    return function


def _in_cupy(x: Array) -> Array:
    import cupy
    from cupyx.scipy import special

    with cupy.cuda.Stream.from_external(_Stream(_stream_of(x))):
        return special.softmax(cupy.asarray(_Unsynchronised(x)).view(name_of(x.dtype)), axis=-1)


def _in_scipy(x: Array) -> Array:
    return import_module("scipy.special").softmax(to_host(x), axis=-1)


def _in_torch(x: Array) -> Array:
    import torch

    return torch.softmax(x if isinstance(x, torch.Tensor) else torch.as_tensor(to_host(x)), -1)


def _in_jax(x: Array) -> Array:
    return _jitted()(x)


def _in_jax_on_host(x: Array) -> Array:
    import jax

    array = to_host(x)
    with jax.enable_x64(array.itemsize == 8):
        return _jitted()(jax.device_put(array, jax.devices("cpu")[0]))


@cache
def _jitted() -> Function:
    import jax

    return jax.jit(jax.nn.softmax)


def _stream_of(x: Array) -> int:
    library = gpu_library(x)
    assert library is not None
    return library.stream(x)


class _Stream(int):
    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)


class _Unsynchronised:
    """An array whose interface names no stream, so that importing it is allowed in a capture."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, "stream": None}
        if name_of(array.dtype) == "bfloat16":  # The interface has no name for it.
            self.__cuda_array_interface__["typestr"] = "<i2"
