"""Softmax within groups of different sizes."""

from numpy.typing import DTypeLike

from .._problem import functions
from .._problem.functions import Groups
from .._problem.request import KernelArgument
from .._support.dtypes import Array
from .caller import ArrayCaller, quick


@quick
def segment_softmax(
    x: Array,
    offsets: Array | Groups,
    axis: int = 0,
    *,
    temperature: Array | float | None = None,
    where: Array | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> Array:
    """Return the softmax of each group, `x[offsets[g]:offsets[g + 1]]` along `axis`.

    Args:
        x: Logits. Every index of its other axes has the same groups.
        offsets: Integers along one axis, as a CSR matrix's `indptr`. They start at 0, never fall,
            and end at the length of `axis`. Or the result of `groups_of`, for elements in any
            order. Wrong offsets are a ValueError on the host. On a GPU a check would have to wait,
            so an element before the first offset or past the last gets NaN. Offsets that fall
            are not noticed there, but nothing is accessed out of bounds.
        axis: One axis.
        temperature: As in `softmax`. Along `axis`, an array has one value, or one for each group.
        where: As in `softmax`. A group that it hides entirely gives zeros.

    Other arguments are `softmax`'s, but there is only one kernel, so `kernel` cannot be a name.

    >>> ns.segment_softmax([0.0, 0.0, 7.0], offsets=[0, 2, 3]).tolist()
    [0.5, 0.5, 1.0]
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    return functions.in_segments(
        on, "softmax", on.logit_options(where=where, temperature=temperature), offsets
    )


@quick
def segment_log_softmax(
    x: Array,
    offsets: Array | Groups,
    axis: int = 0,
    *,
    temperature: Array | float | None = None,
    where: Array | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> Array:
    """Return the log-softmax of each group. Arguments are `segment_softmax`'s.

    >>> ns.segment_log_softmax([0.0, 0.0], offsets=[0, 2]).round(3).tolist()
    [-0.693, -0.693]
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    return functions.in_segments(
        on, "log_softmax", on.logit_options(where=where, temperature=temperature), offsets
    )


@quick
def segment_logsumexp(
    x: Array,
    offsets: Array | Groups,
    axis: int = 0,
    *,
    temperature: Array | float | None = None,
    where: Array | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> Array:
    """Return the logsumexp of each group, along `axis`. That of an empty one is -inf.

    Arguments are `segment_softmax`'s.

    >>> ns.segment_logsumexp([7.0], offsets=[0, 0, 1]).tolist()
    [-inf, 7.0]
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    return functions.in_segments(
        on, "logsumexp", on.logit_options(where=where, temperature=temperature), offsets
    )
