"""From logits to a token, or to the few most likely."""

from numpy.typing import DTypeLike

from .._api.caller import ArrayCaller, quick
from .._problem.request import KernelArgument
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
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> Array:
    """Return an int64 index for each row, drawn from `softmax(x)` with the same options.

    It is the first index whose running probability exceeds `uniform`, and never one that is hidden
    or dropped. A row with a NaN, or with nothing to draw, gives -1.

    Args:
        x: Logits.
        uniform: Random numbers in [0, 1), in `x`'s shape without `axis`.
        axis: One axis.
        temperature: As in `softmax`, but 0 is allowed, and takes the row's first maximum.
        return_log_prob: Return the pair of the indices and their log-probabilities under the
            distribution that they were drawn from.
        dtype: The type of those, which for a 16-bit float is float32 by default.
        out: Where to write the indices.

    Other arguments are `softmax`'s.

    >>> ns.sample(np.zeros((2, 4)), uniform=[0.1, 0.6]).tolist()
    [0, 2]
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
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> tuple[Array, Array]:
    """Return the `k` largest of `softmax(x)` in falling order, and their int64 indices.

    Both have `x`'s shape with `k` along `axis`. Among equal logits the lower index comes first. A
    row whose softmax is NaN has NaN values, and the indices 0 to `k - 1`.

    Args:
        x: Logits.
        k: From 1 to 1024, and at most the row's length.
        axis: One axis.
        renormalize: Make the `k` probabilities sum to 1.
        log: Return their logarithms.
        out: Where to write the values.

    Other arguments are `softmax`'s.

    >>> weights, experts = ns.softmax_top_k([1.0, 5.0, 0.0, 5.0], 2, renormalize=True)
    >>> weights.tolist(), experts.tolist()
    ([0.5, 0.5], [1, 3])
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    options = on.logit_options(scale, softcap, bias, where, causal, temperature, sinks)
    return steps.softmax_top_k(on, options, k, renormalize, log)
