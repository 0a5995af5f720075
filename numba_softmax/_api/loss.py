"""Cross entropy. It takes two launches: a loss for each row, and then their sum or mean."""

from numpy.typing import DTypeLike

from .._arrays.adapters import checked_dtype
from .._problem.option_values import logit_options, loss_options
from .._problem.options import Options
from .._problem.request import float_type
from .._runtime.dispatch import call
from .._support.dtypes import Array, accumulator_type, result_type

REDUCTIONS = ("mean", "sum", "none")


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
    return reduced_loss(
        x, out, axis, options, reduction, dtype=dtype, kernel=kernel, device=device, stream=stream
    )[0]


def reduced_loss(
    x: Array,
    out: Array | None,
    axis: int,
    options: Options,
    reduction: str,
    *,
    dtype: DTypeLike | None = None,
    kernel: str | None = None,
    device: str | None = None,
    stream: object = None,
    for_backward: bool = False,
) -> list[Array]:
    """Return the loss, first in a list.

    With `for_backward`, each row's `target_weight` and `label_sum` follow, and a mean's `divisor`.
    """
    if not (isinstance(reduction, str) and reduction in REDUCTIONS):
        raise ValueError(f'reduction must be "mean", "sum" or "none"; got {reduction!r}')
    if axis is None or isinstance(axis, tuple | list):
        raise TypeError(f"axis must be one integer, that of the classes; got {axis!r}")
    row_outputs: tuple[str, ...] = ("target_weight",) if reduction == "mean" else ()
    if for_backward:
        row_outputs = ("target_weight", "label_sum")
    is_reduced = reduction != "none"
    if is_reduced:  # The rows' losses keep the accumulator's precision, and are rounded once.
        dtype, loss_dtype = _types_of_reduced_loss(x, out, dtype)
    losses, *per_row = call(
        "cross_entropy",
        (x, None if is_reduced else out),
        axis,
        options,
        dtype=dtype,
        kernel=kernel,
        device=device,
        stream=stream,
        row_outputs=row_outputs,
        is_intermediate=is_reduced,
    )
    if not is_reduced:
        return [losses, *per_row]

    is_mean = reduction == "mean"
    loss, *divisor = call(
        reduction,
        (losses, per_row[0], out) if is_mean else (losses, out),
        None,
        {},
        dtype=loss_dtype,
        device="cuda" if kernel else device,
        stream=stream,
        row_outputs=("divisor",) if is_mean and for_backward else (),
    )
    return [loss, *per_row, *divisor]


def _types_of_reduced_loss(x: Array, out: Array | None, dtype: DTypeLike | None) -> tuple[str, str]:
    """Return the type of the rows' losses, and that of their sum. Check `out` before any launch."""
    types = [checked_dtype("x", x, x)]
    if out is not None:
        types.append(checked_dtype("out", out, x, shape=()))
    if dtype is not None:
        types.append(float_type(dtype))
        if out is not None and types[-1] != types[-2]:
            raise TypeError(f"dtype is {types[-1]}, but out holds {types[-2]}")
    return accumulator_type(types), result_type(types[-1:])
