"""The public functions that select from a row: one random index, or the few most likely."""

from __future__ import annotations

from numpy.typing import DTypeLike

from .._api.caller import ArrayCaller, quick
from .._api.types import Device, Kernel
from .._support.dtypes import Array
from . import steps


@quick
def sample(
    x: Array,
    uniform: Array | float,
    axis: int = -1,
    *,
    temperature: Array | float | None = None,
    top_k: Array | int | None = None,
    top_p: Array | float | None = None,
    min_p: Array | float | None = None,
    softcap: float | None = None,
    bias: Array | None = None,
    where: Array | None = None,
    return_log_prob: bool = False,
    batch_invariant: bool = False,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: Kernel | None = None,
    device: Device | None = None,
    stream: object = None,
) -> Array:
    """Draw one index from each row, with the probabilities that `softmax(x)` gives.

    You supply the random numbers, so your own seed decides, and equal inputs give equal indices.
    A row's index is the first at which the running sum of its probabilities exceeds `uniform`.

    Parameters
    ----------
    x : array_like
        The logits, in any array that `softmax` takes.
    uniform : float or array_like
        One random number in `[0, 1)` for each row, in the shape of `x` without `axis`. If you give
        a single number, every row uses it. For `n` draws from one row, pass
        `np.broadcast_to(row, (n, len(row)))` as `x`.
    axis : int, default -1
        The axis of the classes.
    temperature : float or array_like, optional
        As in `softmax`, but it may also be 0, for greedy decoding. The row then gives the index of
        its first maximum, even an infinite one, with a log-probability of 0.
    top_k, top_p, min_p
        The filters of `softmax`. An element that they drop is never drawn.
    return_log_prob : bool, default False
        Also returns the log-probability of each index, after all the options and filters.

    Returns
    -------
    indices : array or scalar
        The int64 indices, in the shape of `x` without `axis`. A row gives -1 if it has nothing to
        draw or holds NaN. So does a row that holds `inf`, unless its temperature is 0.
    log_prob : array or scalar
        The log-probabilities, in the same shape. They are returned only with `return_log_prob`.

    Other Parameters
    ----------------
    dtype : dtype, optional
        The type of the log-probabilities. The default is as in `softmax`, but float16 and bfloat16
        give float32.
    out : array, optional
        An int64 array to write the indices into.
    softcap, bias, where, batch_invariant, kernel, device, stream
        As in `softmax`.

    Examples
    --------
    Each of these four classes has a probability of 0.25:

    >>> ns.sample(np.zeros((2, 4)), uniform=[0.1, 0.6])
    array([0, 2])

    Draw a token for each of eight sequences:

    >>> rng = np.random.default_rng(0)
    >>> logits = rng.standard_normal((8, 1000))
    >>> ns.sample(logits, rng.random(8), temperature=0.8, top_p=0.9).shape
    (8,)
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    options = on.logit_options(
        softcap=softcap, bias=bias, where=where, batch_invariant=batch_invariant
    )
    filters = on.options(top_k=top_k, top_p=top_p, min_p=min_p)
    return steps.sample(on, options, filters, uniform, temperature, return_log_prob)


@quick
def softmax_top_k(
    x: Array,
    k: int,
    axis: int = -1,
    *,
    renormalize: bool = False,
    log: bool = False,
    scale: float | None = None,
    softcap: float | None = None,
    bias: Array | None = None,
    where: Array | None = None,
    causal: bool = False,
    temperature: Array | float | None = None,
    sinks: Array | float | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: Kernel | None = None,
    device: Device | None = None,
    stream: object = None,
) -> tuple[Array, Array]:
    """Return the `k` largest probabilities of each row's softmax, and their indices.

    Parameters
    ----------
    x : array_like
        The logits, in any array that `softmax` takes.
    k : int
        How many to return. It is from 1 to 1024, and at most the length of a row.
    axis : int, default -1
        The axis of the classes.
    renormalize : bool, default False
        Scales the `k` probabilities so that they sum to 1.
    log : bool, default False
        Returns the logarithms of the probabilities.

    Returns
    -------
    values : array
        The probabilities, largest first, in the shape of `x` with length `k` along `axis`. This is
        the result that `out` receives.
    indices : array
        Their int64 indices, in the same shape. Among equal logits, the lower index comes first.

    Other Parameters
    ----------------
    scale, softcap, bias, where, causal, temperature, sinks
        As in `softmax`.
    dtype, out, kernel, device, stream
        As in `softmax`.

    Notes
    -----
    A hidden element counts as a logit of `-inf`. So if fewer than `k` elements of a row are
    visible, the result includes hidden elements, with a probability of 0. A row whose softmax is
    NaN gives NaN values, and the indices 0 to `k - 1`.

    Examples
    --------
    Route a token to the best two of four experts:

    >>> weights, experts = ns.softmax_top_k([1.0, 5.0, 0.0, 4.0], 2, renormalize=True)
    >>> weights.round(3)
    array([0.731, 0.269])
    >>> experts
    array([1, 3])
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    options = on.logit_options(scale, softcap, bias, where, causal, temperature, sinks)
    return steps.softmax_top_k(on, options, k, renormalize, log)
