"""Cross entropy."""

from numpy.typing import DTypeLike

from .._problem.option_values import check_class_axis, check_reduction, logit_options, loss_options
from .._runtime.dispatch import call
from .._support.dtypes import Array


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
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: str | None = None,
    device: str | None = None,
    stream: object = None,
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
    options = logit_options(softcap=softcap, temperature=temperature)
    options |= loss_options(targets, weight, ignore_index, label_smoothing)
    check_reduction(reduction)
    check_class_axis(axis)
    return call(
        "cross_entropy",
        (x, out),
        axis,
        options,
        dtype=dtype,
        kernel=kernel,
        device=device,
        stream=stream,
        reduction=reduction,
    )[0]
