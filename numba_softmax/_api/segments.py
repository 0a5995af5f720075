"""Softmax within groups of different sizes."""

from numpy.typing import DTypeLike

from .._problem.option_values import check_one_axis, logit_options, offset_options
from .._problem.request import KernelArgument
from .._runtime.dispatch import call
from .._support.dtypes import Array


def segment_softmax(
    x: Array,
    offsets: Array,
    axis: int = 0,
    *,
    temperature: Array | float | None = None,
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
            and end at the length of `axis`. Others are a ValueError on the host. On a GPU they
            leave the result unspecified, but nothing is accessed out of bounds.
        axis: One axis.
        temperature: As in `softmax`. Along `axis`, an array has one value, or one for each group.

    Other arguments are `softmax`'s, but there is only one kernel, so `kernel` cannot be a name.

    >>> ns.segment_softmax([0.0, 0.0, 7.0], offsets=[0, 2, 3]).tolist()
    [0.5, 0.5, 1.0]
    """
    return _in_groups("softmax", x, offsets, axis, temperature, dtype, out, kernel, device, stream)


def segment_log_softmax(
    x: Array,
    offsets: Array,
    axis: int = 0,
    *,
    temperature: Array | float | None = None,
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
    return _in_groups(
        "log_softmax", x, offsets, axis, temperature, dtype, out, kernel, device, stream
    )


def segment_logsumexp(
    x: Array,
    offsets: Array,
    axis: int = 0,
    *,
    temperature: Array | float | None = None,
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
    return _in_groups(
        "logsumexp", x, offsets, axis, temperature, dtype, out, kernel, device, stream
    )


def _in_groups(
    name: str,
    x: Array,
    offsets: Array,
    axis: int,
    temperature: Array | float | None,
    dtype: DTypeLike | None,
    out: Array | None,
    kernel: KernelArgument,
    device: str | None,
    stream: object,
) -> Array:
    check_one_axis(axis)
    options = logit_options(temperature=temperature) | offset_options(offsets)
    return call(
        name,
        (x, out),
        axis,
        options,
        dtype=dtype,
        kernel=kernel,
        device=device,
        stream=stream,
        keepdims=True,
    )[0]
