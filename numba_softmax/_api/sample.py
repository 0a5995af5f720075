"""From logits to a token, or to the few most likely."""

from functools import partial

from numpy.typing import DTypeLike

from .._problem.option_values import (
    check_one_axis,
    draw_options,
    filter_options,
    logit_options,
    top_k_options,
)
from .._problem.request import KernelArgument
from .._problem.scalars import flag
from .._runtime.dispatch import call
from .._support.dtypes import Array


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
    check_one_axis(axis)
    options = logit_options(
        softcap=softcap, bias=bias, where=where, batch_invariant=batch_invariant
    )
    filters = filter_options(top_k, top_p, min_p)
    options |= draw_options(uniform, temperature)
    run = partial(call, axis=axis, dtype=dtype, kernel=kernel, device=device, stream=stream)
    if not flag("return_log_prob", return_log_prob):
        return run("sample", (x, out), options=options | filters)[0]
    if not batch_invariant:
        return tuple(run("sample", (x, out), options=options | filters, row_outputs=("log_prob",)))

    # The runs' sums round differently from those of `log_softmax`, so read the row again.
    kept = ("threshold",) * bool(filters)
    indices, *of_filters = run(
        "sample", (x, None), options=options | filters, row_outputs=kept, is_first_step=True
    )
    del options["uniform"]
    options |= {
        "targets": indices,
        "ignore_index": -1.0,
        **dict(zip(kept, of_filters, strict=True)),
    }
    return tuple(run("drawn_log_prob", (x, out), options=options, row_outputs=("log_prob",)))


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
    check_one_axis(axis)
    options = logit_options(scale, softcap, bias, where, causal, temperature, sinks)
    options |= top_k_options(k, renormalize, log)
    values, indices = call(
        "softmax_top_k",
        (x, out),
        axis,
        options,
        dtype=dtype,
        kernel=kernel,
        device=device,
        stream=stream,
        keepdims=True,
        row_outputs=("picked_indices",),
    )
    return values, indices
