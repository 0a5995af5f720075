"""softmax, log_softmax and logsumexp."""

from numpy.typing import DTypeLike

from .._options.table import Options
from .._problem import functions
from .._problem.request import Axis, KernelArgument
from .._support.dtypes import Array
from .caller import ArrayCaller, quick


@quick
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
    top_k: Array | int | None = None,
    top_p: Array | float | None = None,
    min_p: Array | float | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    batch_invariant: bool = False,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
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
        top_k: Keep only this many of the largest, and their ties. It is off at 0 or below.
        top_p: Of those, keep the fewest largest whose probability reaches this, and their ties.
        min_p: Of those, keep the ones with at least this share of the largest probability. Each
            filter is a number, or broadcasts like `temperature`. What they drop is exactly 0.
        alpha: A factor on the result.
        beta: Add this times what `out` held.
        batch_invariant: For the last axis: give a row the same bits in any batch, at any address.
        dtype: The result's float type. By default `x`'s, or float64 for integers and booleans.
        out: Where to write the result, which may be `x` itself. It is returned.
        kernel: One of `KERNELS`, or a plan from `explain`, to use that or get a ValueError.
        device: "cuda" or "cpu", for an array on the host. None lets the library choose.
        stream: A CUDA stream or its handle. By default the current one of `x`'s library.

    Returns:
        An array of `x`'s shape, from `x`'s library and on its device.

    >>> ns.softmax([[0.0, 0.0], [0.0, 9.0]], causal=True)[0].tolist()
    [1.0, 0.0]
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    options = on.logit_options(
        scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
    )
    blend = on.options(alpha=alpha, beta=beta)
    if "beta" in blend:
        if out is None:
            raise ValueError(f"beta is {blend['beta']}, which adds to out, but out is None")
        blend["previous"] = out
    if not (top_k is top_p is min_p is None):
        options |= _threshold(on, options, top_k=top_k, top_p=top_p, min_p=min_p)
    return on.run("softmax", options | blend)[0]


@quick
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
    top_k: Array | int | None = None,
    top_p: Array | float | None = None,
    min_p: Array | float | None = None,
    batch_invariant: bool = False,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> Array:
    """Return `z - logsumexp(z)` along `axis`, accurate near 0 too. Arguments are `softmax`'s.

    >>> ns.log_softmax([0.0, 0.0]).round(3).tolist()
    [-0.693, -0.693]
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    options = on.logit_options(
        scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
    )
    if not (top_k is top_p is min_p is None):
        options |= _threshold(on, options, top_k=top_k, top_p=top_p, min_p=min_p)
    return on.run("log_softmax", options)[0]


@quick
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
    batch_invariant: bool = False,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> Array:
    """Return `log(sum(b * exp(z)))` along `axis`, in one read of `x`.

    `b` broadcasts against `x`, and a zero in it hides. A negative sum gives NaN, unless
    `return_sign` asks for the pair of the logarithm of its size and its sign. With `keepdims` the
    reduced axes stay, with length 1. Other arguments are `softmax`'s.

    >>> print(ns.logsumexp([1000.0, 1000.0]).round(3))
    1000.693
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    options = on.logit_options(
        scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
    )
    return functions.logsumexp(on, options, b, keepdims, return_sign)


def _threshold(on: ArrayCaller, options: Options, **settings: Array | float | None) -> Options:
    """Return the option that drops what `top_k`, `top_p` and `min_p` do."""
    if "sinks" in options:
        raise ValueError("sinks cannot be combined with top_k, top_p or min_p")
    if not (filters := on.options(**settings)):
        return {}
    _, threshold = on.run_first("threshold", options | filters, row_outputs=("threshold",))
    return {"threshold": threshold}
