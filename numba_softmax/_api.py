"""The public functions."""

from typing import Any

from . import _arguments, _on_gpu, _on_host
from ._arguments import Axis, Request
from ._arrays import gpu_library
from ._plan import Plan

Array = Any  # Whatever library's array comes in, the same goes out.


def softmax(
    x: Array,
    axis: Axis = -1,
    *,
    dtype: Any = None,
    out: Array | None = None,
    kernel: str | None = None,
    device: str | None = None,
    stream: Any = None,
) -> Array:
    """Return `exp(x) / sum(exp(x))` along `axis`.

    Args:
        x: A NumPy array or anything like one, or a PyTorch, CuPy, JAX or Numba array. An array on
            a GPU is read where it is, and the call does not wait for the result.
        axis: An axis, a tuple of axes, or None for all of them.
        dtype: The result's float type. By default `x`'s, or float64 for integers and booleans.
        out: Where to write the result, which may be `x` itself. It is returned.
        kernel: One of `KERNELS`, to use that kernel or get a ValueError.
        device: "cuda" or "cpu", for an array on the host. None lets the library choose.
        stream: A CUDA stream or its handle. By default the current one of `x`'s library.

    Returns:
        An array of `x`'s shape, from `x`'s library and on its device.
    """
    return _run(_arguments.request("softmax", axis, dtype, kernel, device), (x,), out, stream)


def log_softmax(
    x: Array,
    axis: Axis = -1,
    *,
    dtype: Any = None,
    out: Array | None = None,
    kernel: str | None = None,
    device: str | None = None,
    stream: Any = None,
) -> Array:
    """Return `x - logsumexp(x)` along `axis`, accurate near 0 too. Arguments are `softmax`'s."""
    return _run(_arguments.request("log_softmax", axis, dtype, kernel, device), (x,), out, stream)


def logsumexp(
    x: Array,
    axis: Axis = -1,
    *,
    keepdims: bool = False,
    dtype: Any = None,
    out: Array | None = None,
    kernel: str | None = None,
    device: str | None = None,
    stream: Any = None,
) -> Array:
    """Return `log(sum(exp(x)))` along `axis`, in one read of `x`.

    With `keepdims` the reduced axes stay, with length 1. Other arguments are `softmax`'s.
    """
    request = _arguments.request("logsumexp", axis, dtype, kernel, device, bool(keepdims))
    return _run(request, (x,), out, stream)


def softmax_backward(
    dy: Array,
    y: Array,
    axis: Axis = -1,
    *,
    scale: float | None = None,
    dtype: Any = None,
    out: Array | None = None,
    kernel: str | None = None,
    device: str | None = None,
    stream: Any = None,
) -> Array:
    """Return `scale * y * (dy - sum(dy * y))`: the gradient of `y = softmax(scale * x)` in `x`.

    `dy` and `y` have one shape and are on one device. Other arguments are `softmax`'s.
    """
    request = _arguments.request("softmax_backward", axis, dtype, kernel, device)
    return _run(request, (dy, y), out, stream, _arguments.scale(scale))


def log_softmax_backward(
    dy: Array,
    y: Array,
    axis: Axis = -1,
    *,
    scale: float | None = None,
    dtype: Any = None,
    out: Array | None = None,
    kernel: str | None = None,
    device: str | None = None,
    stream: Any = None,
) -> Array:
    """Return `scale * (dy - exp(y) * sum(dy))`: the gradient of `log_softmax(scale * x)` in `x`.

    `dy` and `y` have one shape and are on one device. Other arguments are `softmax`'s.
    """
    request = _arguments.request("log_softmax_backward", axis, dtype, kernel, device)
    return _run(request, (dy, y), out, stream, _arguments.scale(scale))


def explain(
    x: Array, axis: Axis = -1, *, kernel: str | None = None, device: str | None = None
) -> Plan:
    """Return the plan that `softmax` would follow, without compiling or running anything.

    Its `kernel` is one of `KERNELS`, or "cpu", and its `repr` says why.
    """
    request = _arguments.request("softmax", axis, None, kernel, device)
    library = gpu_library(x)
    return _on_gpu.explain(request, library, x) if library else _on_host.explain(request, x)


def _run(
    request: Request, inputs: tuple[Array, ...], out: Array, stream: Any, scale: float = 1.0
) -> Array:
    handle = None if stream is None else _arguments.stream(stream)
    library = gpu_library(inputs[0])
    if library:
        return _on_gpu.run(request, library, inputs, out, handle, scale)
    return _on_host.run(request, inputs, out, handle, scale)
