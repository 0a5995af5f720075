"""Cross entropy, alone and with its gradient."""

import numpy as np
from numpy.typing import DTypeLike

from .._arrays.adapters import type_of
from .._options.table import check_type
from .._problem import functions
from .._problem.request import KernelArgument, asked_for, float_type
from .._support.dtypes import Array, accumulator_type, result_type
from .caller import ArrayCaller, quick


@quick
def cross_entropy(
    x: Array,
    targets: Array,
    axis: int = -1,
    *,
    weight: Array | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    z_loss: float = 0.0,
    where: Array | None = None,
    softcap: float | None = None,
    temperature: Array | float | None = None,
    batch_invariant: bool = False,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> Array:
    """Return `-log_softmax(x)` at each row's target, in one read of `x`, as PyTorch defines it.

    Args:
        x: Logits, with the classes along `axis`.
        targets: Integers, in `x`'s shape without `axis`. One that is out of range is a ValueError
            on the host, and makes its row NaN on a GPU. Floats in `x`'s shape are probabilities.
        axis: One axis.
        weight: A factor for each class.
        ignore_index: A target whose rows have no loss, and do not count in a mean.
        label_smoothing: The share of each target, from 0 to 1, that is spread over all classes.
        reduction: "none" for each row's loss, "sum", or "mean": the sum over the targets' weights.
        z_loss: This times `logsumexp(z)**2` is added to each counted row's loss.
        where: False hides a class. It gets no share of the smoothing, and its probability in
            `targets` is left out. A hidden index in `targets` has an infinite loss.

    Other arguments are `softmax`'s.

    >>> print(ns.cross_entropy(np.zeros((2, 4)), [3, -100]).round(3))
    1.386
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    options = on.logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    return functions.cross_entropy(
        on, options, targets, weight, ignore_index, label_smoothing, z_loss, reduction=reduction
    )


@quick
def cross_entropy_and_gradient(
    x: Array,
    targets: Array,
    axis: int = -1,
    *,
    weight: Array | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    z_loss: float = 0.0,
    where: Array | None = None,
    softcap: float | None = None,
    temperature: Array | float | None = None,
    batch_invariant: bool = False,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> tuple[Array, Array]:
    """Return `cross_entropy` and its gradient in `x`, from one read of a row that fits on the chip.

    With `reduction="none"` the gradient is that of the losses' sum. It has `x`'s type, and `out`,
    which may be `x` itself, takes it. `dtype` is the loss's. Other arguments are `cross_entropy`'s.

    >>> loss, gradient = ns.cross_entropy_and_gradient(np.zeros((1, 2)), [0])
    >>> print(loss.round(3), gradient)
    0.693 [[-0.5  0.5]]
    """
    x_type = type_of("x", x)
    check_type("x", x_type)
    loss_type = result_type([x_type]) if dtype is None else float_type(dtype)
    acc_type = accumulator_type([x_type, loss_type, asked_for(None, out) or x_type])
    on = ArrayCaller(
        x, axis, loss_type if reduction == "none" else acc_type, out, kernel, device, stream
    )
    options = on.logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    _, options = functions.loss_step(
        on, options, targets, weight, ignore_index, label_smoothing, z_loss, reduction=reduction
    )
    logits = x.data if np.ma.isMaskedArray(x) else x
    options = functions.gradient_options(
        on.for_side_step((x,), axis, acc_type), options, logits, reduction == "mean"
    )
    row_outputs = ("loss", "target_weight") if reduction == "mean" else ("loss",)
    gradient, *of_rows = on.run("cross_entropy_and_gradient", options, row_outputs=row_outputs)
    if reduction == "none":
        return of_rows[0], gradient
    return on.for_side_step(of_rows, None, loss_type).run(reduction, {})[0], gradient
