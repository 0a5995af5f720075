"""softmax, log_softmax and logsumexp."""

from __future__ import annotations

from numpy.typing import DTypeLike

from .._options.table import Options
from .._problem import functions
from .._problem.request import Axis
from .._support.dtypes import Array
from .caller import ArrayCaller, quick
from .types import Device, Kernel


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
    kernel: Kernel | None = None,
    device: Device | None = None,
    stream: object = None,
) -> Array:
    """Turn each row of `x` into probabilities: `exp(x) / sum(exp(x))` along `axis`.

    A *row* is a set of elements along `axis`, and its elements are called *logits*. Large logits
    do not overflow.

    Most of this package's functions share the arguments below. The manual has their full rules, in
    :doc:`/docs/reference/arguments`.

    Parameters
    ----------
    x : array_like
        The logits: a NumPy array or anything that `np.asarray` takes, or a PyTorch, CuPy, JAX or
        Numba array. An array on a GPU is computed there, and the call does not wait for the GPU.
    axis : int, tuple of ints or None, default -1
        The axis or axes to normalise along. None means all of them.
    temperature : float or array_like, optional
        Divides the logits, and must be above 0. An array has one value for each row: it broadcasts
        to `x`, with length 1 along `axis`.
    where : array_like of bool, optional
        Hides the elements at which it is False, so that their probability is 0. It broadcasts to
        `x`. The masked elements of an `np.ma` array are hidden too.
    dtype : dtype, optional
        The result's type: float16, bfloat16, float32 or float64. The default is the type of `x`, or
        float64 if `x` holds integers or booleans.
    out : array, optional
        An array to write the result into. It may be `x` itself.

    Returns
    -------
    array
        The probabilities, in the shape of `x`. It is `out` if that was given. Otherwise a PyTorch,
        CuPy, JAX or Numba array gives one of its own kind, and all else gives a NumPy array.

    Other Parameters
    ----------------
    scale : float, optional
        Multiplies the logits.
    softcap : float, optional
        Limits the size of the logits, as `softcap * tanh(x / softcap)`. It must be above 0.
    bias : array_like, optional
        Is added to the logits. It broadcasts to `x`.
    causal : bool, default False
        Applies the mask of causal attention to an `x` of shape `(..., queries, keys)`. Query `i`
        sees the keys up to and including `i + keys - queries`.
    sinks : float or array_like, optional
        One extra logit for each row, which counts only in the denominator. It broadcasts like
        `temperature`.
    top_k : int or array_like, optional
        Keeps only the `top_k` largest logits of each row. At 0 or below, it keeps them all.
    top_p : float or array_like, optional
        Keeps only the fewest largest logits whose probabilities add up to at least `top_p`.
    min_p : float or array_like, optional
        Keeps only the logits whose probability is at least `min_p` times the largest one.
    alpha : float, default 1.0
        Multiplies the result.
    beta : float, default 0.0
        Multiplies what `out` holds before the result is added to it, as
        `out = alpha * softmax + beta * out`. Any value but 0 needs `out`. With 0, `out` is never
        read.
    batch_invariant : bool, default False
        Gives a row the same bits whatever other rows are in the array. `axis` must be the last.
    kernel : str or plan, optional
        Forces a GPU kernel: a name from `KERNELS`, or a plan from `explain`. If it cannot serve the
        call, that is a ValueError.
    device : {"cpu", "cuda"}, optional
        Where to compute an array that is in host memory, as a NumPy array is. By default such an
        array stays on the CPU unless the work is heavy.
    stream : int or CUDA stream, optional
        The stream to run on. The default is the current stream of the library of `x`.

    See Also
    --------
    log_softmax, logsumexp
    numba_softmax.special.softmax : With SciPy's signature, whose default is `axis=None`.
    numba_softmax.torch.softmax : With derivatives, for PyTorch.
    numba_softmax.jax.softmax : With derivatives, for JAX.

    Notes
    -----
    The options apply as `x` is read, so they make no temporary array. The result is the softmax of
    these logits, with `-inf` in place of those that are hidden::

        z = (softcap * tanh(x * scale / softcap) + bias) / temperature

    The filters `top_k`, `top_p` and `min_p` come next, in that order. Each also keeps any ties with
    the smallest logit that it keeps. A dropped element gets exactly 0, and the rest sum to 1. A
    filter that is an array broadcasts like `temperature`.

    Examples
    --------
    >>> x = np.array([[1.0, 2.0, 3.0], [1.0, 1.0, 1.0]])
    >>> ns.softmax(x).round(3)
    array([[0.09 , 0.245, 0.665],
           [0.333, 0.333, 0.333]])

    Normalise the columns instead:

    >>> ns.softmax(x, axis=0).round(3)
    array([[0.5  , 0.731, 0.881],
           [0.5  , 0.269, 0.119]])

    Hide the last element of each row, and sharpen the rest:

    >>> ns.softmax(x, where=[True, True, False], temperature=0.5).round(3)
    array([[0.119, 0.881, 0.   ],
           [0.5  , 0.5  , 0.   ]])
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
    kernel: Kernel | None = None,
    device: Device | None = None,
    stream: object = None,
) -> Array:
    """Return the logarithm of the softmax: `x - logsumexp(x)` along `axis`.

    It is more accurate than `np.log(softmax(x))`, for probabilities both near 0 and near 1.

    Parameters
    ----------
    x : array_like
        The logits, in any array that `softmax` takes.
    axis : int, tuple of ints or None, default -1
        The axis or axes that a row lies along. None means all of them.

    Returns
    -------
    array
        The log-probabilities, in the shape of `x`. An element that is hidden or dropped by a filter
        gives `-inf`.

    Other Parameters
    ----------------
    scale, softcap, bias, where, causal, temperature, sinks, top_k, top_p, min_p
        As in `softmax`.
    batch_invariant, dtype, out, kernel, device, stream
        As in `softmax`.

    Examples
    --------
    >>> ns.log_softmax([1.0, 2.0, 3.0]).round(3)
    array([-2.408, -1.408, -0.408])

    The first probability here is too small for a float64, but its logarithm is not:

    >>> ns.log_softmax([0.0, 1000.0]).round(3).tolist()[0]
    -1000.0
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
    kernel: Kernel | None = None,
    device: Device | None = None,
    stream: object = None,
) -> Array:
    """Return `log(sum(exp(x)))` along `axis`, without overflow.

    Parameters
    ----------
    x : array_like
        The logits, in any array that `softmax` takes.
    axis : int, tuple of ints or None, default -1
        The axis or axes that a row lies along. None means all of them.
    b : float or array_like, optional
        Weights for the terms, which make the result `log(sum(b * exp(x)))`, as in SciPy. They
        broadcast against `x`. An element whose weight is 0 is hidden.
    keepdims : bool, default False
        Keeps the reduced axes in the result, with length 1.
    return_sign : bool, default False
        Also returns the sign of the sum, which a negative `b` can make negative. Without it, a
        negative sum gives NaN.

    Returns
    -------
    result : array or scalar
        One number for each row. With `return_sign`, it is the logarithm of the sum's absolute
        value. This is the result that `out` receives.
    sign : array or scalar
        1, 0 or -1 for each row. It is returned only with `return_sign`.

    Other Parameters
    ----------------
    scale, softcap, bias, where, causal, temperature, sinks
        As in `softmax`.
    batch_invariant, dtype, out, kernel, device, stream
        As in `softmax`.

    Examples
    --------
    >>> ns.logsumexp([[0.0, 0.0], [1000.0, 1000.0]]).round(3).tolist()
    [0.693, 1000.693]

    A weighted sum that is negative, `1 - 3`:

    >>> result, sign = ns.logsumexp([0.0, 0.0], b=[1, -3], return_sign=True)
    >>> print(result.round(3), sign)
    0.693 -1.0
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    options = on.logit_options(
        scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
    )
    return functions.logsumexp(on, options, b, keepdims, return_sign)


def _threshold(on: ArrayCaller, options: Options, **settings: Array | float | None) -> Options:
    """Run the filters, and return the option `threshold`: the lowest logit that each row keeps."""
    if "sinks" in options:
        raise ValueError("sinks cannot be combined with top_k, top_p or min_p")
    if not (filters := on.options(**settings)):
        return {}
    _, threshold = on.run_first("threshold", options | filters, row_outputs=("threshold",))
    return {"threshold": threshold}
