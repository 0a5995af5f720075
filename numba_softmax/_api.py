"""The public functions."""

from typing import Any

from . import _arguments, _loss, _on_gpu, _on_host, _options
from ._arguments import Axis
from ._arrays import gpu_library
from ._dispatch import call
from ._plan import Plan

Array = Any  # Whatever library's array comes in, the same goes out.


def softmax(
    x: Array,
    axis: Axis = -1,
    *,
    scale: float | None = None,
    softcap: float | None = None,
    bias: Array | None = None,
    where: Array | None = None,
    causal: bool = False,
    temperature: Array | float | None = None,
    sinks: Array | float | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    dtype: Any = None,
    out: Array | None = None,
    kernel: str | None = None,
    device: str | None = None,
    stream: Any = None,
) -> Array:
    """Return `exp(z) / sum(exp(z))` along `axis`, where `z` is `x` after the options.

    The options apply as the kernel reads `x`, in this order, and make no array of its size:
    `z = (softcap * tanh(x * scale / softcap) + bias) / temperature`, and -inf where hidden.

    Args:
        x: A NumPy array or anything like one, or a PyTorch, CuPy, JAX or Numba array. An array on
            a GPU is read where it is, and the call does not wait for the result.
        axis: An axis, a tuple of axes, or None for all of them.
        scale: A finite number.
        softcap: A finite number above 0.
        bias: Numbers that broadcast to `x`.
        where: Booleans that broadcast to `x`; False hides. So does the mask of an `np.ma` input.
        causal: For `(..., queries, keys)`, hide the keys after `query + keys - queries`.
        temperature: Above 0: a number, or an array that broadcasts to `x` with one for each row.
        sinks: One more logit for each row, in the sum only. It broadcasts like `temperature`.
        alpha: A factor on the result.
        beta: Add this times what `out` held.
        dtype: The result's float type. By default `x`'s, or float64 for integers and booleans.
        out: Where to write the result, which may be `x` itself. It is returned.
        kernel: One of `KERNELS`, to use that kernel or get a ValueError.
        device: "cuda" or "cpu", for an array on the host. None lets the library choose.
        stream: A CUDA stream or its handle. By default the current one of `x`'s library.

    Returns:
        An array of `x`'s shape, from `x`'s library and on its device.
    """
    options = _options.logits(scale, softcap, bias, where, causal, temperature, sinks)
    if type(alpha) is not float or type(beta) is not float or alpha != 1.0 or beta:
        options |= _options.blend(alpha, beta, out)
    return call("softmax", (x, out), axis, options, (dtype, kernel, device, stream))[0]


def log_softmax(
    x: Array,
    axis: Axis = -1,
    *,
    scale: float | None = None,
    softcap: float | None = None,
    bias: Array | None = None,
    where: Array | None = None,
    causal: bool = False,
    temperature: Array | float | None = None,
    sinks: Array | float | None = None,
    dtype: Any = None,
    out: Array | None = None,
    kernel: str | None = None,
    device: str | None = None,
    stream: Any = None,
) -> Array:
    """Return `z - logsumexp(z)` along `axis`, accurate near 0 too. Arguments are `softmax`'s."""
    options = _options.logits(scale, softcap, bias, where, causal, temperature, sinks)
    return call("log_softmax", (x, out), axis, options, (dtype, kernel, device, stream))[0]


def logsumexp(
    x: Array,
    axis: Axis = -1,
    *,
    b: Array | float | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    scale: float | None = None,
    softcap: float | None = None,
    bias: Array | None = None,
    where: Array | None = None,
    causal: bool = False,
    temperature: Array | float | None = None,
    sinks: Array | float | None = None,
    dtype: Any = None,
    out: Array | None = None,
    kernel: str | None = None,
    device: str | None = None,
    stream: Any = None,
) -> Array:
    """Return `log(sum(b * exp(z)))` along `axis`, in one read of `x`.

    `b` broadcasts against `x`, and a zero in it hides. A negative sum gives NaN, unless
    `return_sign` asks for the pair of the logarithm of its size and its sign. With `keepdims` the
    reduced axes stay, with length 1. Other arguments are `softmax`'s.
    """
    options = _options.logits(scale, softcap, bias, where, causal, temperature, sinks)
    if b is not None:
        options["b"] = _options.operand("b", b)
    run, reports = (dtype, kernel, device, stream), ("sign",) * bool(return_sign)
    results = call("logsumexp", (x, out), axis, options, run, bool(keepdims), reports)
    return tuple(results) if return_sign else results[0]


def cross_entropy(
    x: Array,
    targets: Array,
    axis: int = -1,
    *,
    weight: Array | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    softcap: float | None = None,
    temperature: Array | float | None = None,
    dtype: Any = None,
    out: Array | None = None,
    kernel: str | None = None,
    device: str | None = None,
    stream: Any = None,
) -> Array:
    """Return `-log_softmax(x)` at each row's target, in one read of `x`, as PyTorch defines it.

    Args:
        x: Logits, with the classes along `axis`.
        targets: Integers, in `x`'s shape without `axis`. One that is out of range is a ValueError
            on the host, and makes its row NaN on a GPU.
        axis: One axis.
        weight: A factor for each class.
        ignore_index: A target whose rows have no loss, and do not count in a mean.
        label_smoothing: The share of each target, from 0 to 1, that is spread over all classes.
        reduction: "none" for each row's loss, "sum", or "mean": the sum over the targets' weights.

    Other arguments are `softmax`'s.
    """
    options = _options.logits(softcap=softcap, temperature=temperature)
    options |= _options.loss(targets, weight, ignore_index, label_smoothing)
    return _loss.cross_entropy(x, out, axis, options, reduction, (dtype, kernel, device, stream))[0]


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
    options = {} if scale is None else {"scale": _options.number("scale", scale)}
    return call("softmax_backward", (dy, y, out), axis, options, (dtype, kernel, device, stream))[0]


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
    options = {} if scale is None else {"scale": _options.number("scale", scale)}
    return call(
        "log_softmax_backward", (dy, y, out), axis, options, (dtype, kernel, device, stream)
    )[0]


def explain(
    x: Array, axis: Axis = -1, *, kernel: str | None = None, device: str | None = None
) -> Plan:
    """Return the plan that `softmax` would follow, without compiling or running anything.

    Its `kernel` is one of `KERNELS`, or "cpu", and its `repr` says why.
    """
    request = _arguments.request("softmax", axis, None, kernel, device)
    library = gpu_library(x)
    return _on_gpu.explain(request, library, x) if library else _on_host.explain(request, x)
