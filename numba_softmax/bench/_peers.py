"""Other libraries' softmax, log_softmax and logsumexp, as functions of one kind of array.

Each imports its library when it is first called, so a broken one only marks its own line.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .._api.softmax import softmax
from .._arrays.adapters import gpu_library
from .._arrays.download import to_host
from .._arrays.placeholder import Placeholder
from .._cuda.presence import SIMULATED
from .._support.dtypes import Array, name_of
from ..testing._arguments import check_axis_and_function

Function = Callable[[Array], Any]
Peer = Callable[[str, int, Array], Any]  # It takes the function's name, the axis and the array.


class OtherLibrarys(partial[Any]):
    """A function from `peers` that is not ours. It may refuse an array without being wrong."""


def peers(
    x: Array, axis: int = -1, *, function: Callable[..., Any] = softmax
) -> dict[str, Function]:
    """Return this package's function and those of the other installed libraries, for `compare`.

    Parameters
    ----------
    x : array_like
        The array that they will be timed on. Its device and library decide which are included.
    axis : int, default -1
        The axis that the functions work along.
    function : callable, default `numba_softmax.softmax`
        What they compute: `ns.softmax`, `ns.log_softmax` or `ns.logsumexp`.

    Returns
    -------
    dict
        Functions `f(x)`, by the name of their library. The first is "numba_softmax".

    Notes
    -----
    For a host array, the other libraries are SciPy, PyTorch and JAX. For a GPU array they are
    PyTorch and CuPy, with QuACK, FlashInfer and Liger for a softmax along the last axis. For a JAX
    array on any device, the only other library is JAX.

    Examples
    --------
    >>> functions = bench.peers(np.zeros((2, 3)), axis=0, function=ns.logsumexp)
    >>> list(functions)[:2]
    ['numba_softmax', 'SciPy']
    """
    check_axis_and_function(axis, function)
    if isinstance(x, Placeholder):
        x.__array__()  # This raises the TypeError that any other function gives.
    axis, ndim = int(axis), max(len(x.shape) if hasattr(x, "shape") else np.ndim(x), 1)
    is_last_axis = normalize_axis_index(axis, ndim) == ndim - 1
    others: dict[str, tuple[str, Peer]]  # Each one's package, and its function.
    if hasattr(x, "block_until_ready"):
        others = {"JAX": ("jax", _in_jax)}
    elif gpu_library(x) and not SIMULATED:
        others = {"PyTorch": ("torch", _on_gpu(_in_torch))}
        if function is softmax and is_last_axis:
            for library, (package, *_) in ON_TENSORS.items():
                others[library] = package, _on_gpu(_of_rows(library))
        others["CuPy"] = "cupy", _in_cupy
    else:
        others = {"SciPy": ("scipy", _in_scipy), "PyTorch": ("torch", _in_torch)}
        others["JAX"] = "jax", _in_jax_on_host
    installed = {
        library: OtherLibrarys(peer, function.__name__, axis)
        for library, (package, peer) in others.items()
        if find_spec(package)
    }
    return {"numba_softmax": partial(function, axis=axis), **installed}


# These libraries have only a softmax along the last axis of a CUDA tensor. Each entry holds the
# package to look for, the module to import, and a function `(module, x)` that calls its softmax.
ON_TENSORS: dict[str, tuple[str, str, Callable[[Any, Array], Array]]] = {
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


def _of_rows(library: str) -> Peer:
    _, module, softmax_of_rows = ON_TENSORS[library]
    return lambda name, axis, x: softmax_of_rows(import_module(module), x)


def _on_gpu(of_tensor: Peer) -> Peer:
    """Let a peer that takes tensors take any GPU array, with no copy and on the array's stream."""

    def peer(name: str, axis: int, x: Array) -> Array:
        import torch

        if isinstance(x, torch.Tensor):
            return of_tensor(name, axis, x)
        with torch.cuda.stream(torch.cuda.ExternalStream(_stream_of(x))):
            tensor = torch.as_tensor(_Unsynchronised(x), device="cuda")
            return of_tensor(name, axis, tensor.view(getattr(torch, x.dtype.name)))

    return peer


def _in_cupy(name: str, axis: int, x: Array) -> Array:
    import cupy
    from cupyx.scipy import special

    with cupy.cuda.Stream.from_external(_Stream(_stream_of(x))):
        array = cupy.asarray(_Unsynchronised(x)).view(name_of(x.dtype))
        return getattr(special, name)(array, axis=axis)


def _in_scipy(name: str, axis: int, x: Array) -> Array:
    return getattr(import_module("scipy.special"), name)(to_host(x), axis=axis)


def _in_torch(name: str, axis: int, x: Array) -> Array:
    import torch

    tensor = x if isinstance(x, torch.Tensor) else torch.as_tensor(to_host(x))
    return getattr(torch, name)(tensor, axis)


def _in_jax(name: str, axis: int, x: Array) -> Array:
    return _jitted(name, axis)(x)


def _in_jax_on_host(name: str, axis: int, x: Array) -> Array:
    import jax

    array = to_host(x)
    with jax.enable_x64(array.itemsize == 8):
        return _jitted(name, axis)(jax.device_put(array, jax.devices("cpu")[0]))


@cache
def _jitted(name: str, axis: int) -> Function:
    import jax

    return jax.jit(partial(getattr(jax.nn, name), axis=axis))


def _stream_of(x: Array) -> int:
    library = gpu_library(x)
    assert library is not None
    return library.stream(x)


class _Stream(int):
    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)


class _Unsynchronised:
    """A view of a GPU array whose CUDA array interface names no stream.

    A library that imports an array would synchronise with the stream that it names, which is not
    allowed while a CUDA graph is being captured.
    """

    def __init__(self, array: Array) -> None:
        self.array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, "stream": None}
        if name_of(array.dtype) == "bfloat16":  # The interface has no name for it.
            self.__cuda_array_interface__["typestr"] = "<i2"
