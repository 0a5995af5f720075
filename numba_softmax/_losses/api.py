"""Cross entropy, alone and with its gradient."""

import numpy as np
from numpy.typing import DTypeLike

from .._api.caller import ArrayCaller, quick
from .._arrays.adapters import type_of
from .._options.table import check_type
from .._problem.request import Axis, KernelArgument, asked_for, float_type
from .._support.dtypes import Array, accumulator_type, result_type
from . import steps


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
    return steps.cross_entropy(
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
    _, options = steps.loss_step(
        on, options, targets, weight, ignore_index, label_smoothing, z_loss, reduction=reduction
    )
    logits = x.data if np.ma.isMaskedArray(x) else x
    options = steps.gradient_options(
        on.for_side_step((x,), axis, acc_type), options, logits, reduction == "mean"
    )
    row_outputs = ("loss", "target_weight") if reduction == "mean" else ("loss",)
    gradient, *of_rows = on.run("cross_entropy_and_gradient", options, row_outputs=row_outputs)
    if reduction == "none":
        return of_rows[0], gradient
    return on.for_side_step(of_rows, None, loss_type).run(reduction, {})[0], gradient


# ---- A row's entropy, and the log-probability of one of its elements.


@quick
def entropy(
    x: Array,
    axis: Axis = -1,
    *,
    softcap: float | None = None,
    temperature: Array | float | None = None,
    where: Array | None = None,
    batch_invariant: bool = False,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> Array:
    """Return the entropy in nats of `softmax(x)` along `axis`, accurate near 0 too.

    A row with a logit of NaN or +inf gives NaN. So does one that is all -inf, except with `where`
    or a masked array, where it gives 0. The result for a 16-bit float is float32 by default.
    Arguments are `softmax`'s.

    >>> print(ns.entropy([0.0, 0.0]).round(3))
    0.693
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    options = on.logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    return on.run("entropy", options)[0]


@quick
def log_prob(
    x: Array,
    indices: Array,
    axis: int = -1,
    *,
    ignore_index: int = -100,
    return_entropy: bool = False,
    softcap: float | None = None,
    temperature: Array | float | None = None,
    where: Array | None = None,
    batch_invariant: bool = False,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> Array:
    """Return `log_softmax(x)` at each row's index, in one read of `x`.

    Args:
        x: Logits, with the classes along `axis`.
        indices: Integers, in `x`'s shape without `axis`. One that is out of range is a ValueError
            on the host, and makes its row NaN on a GPU.
        axis: One axis.
        ignore_index: An index whose rows give 0, as their entropy too.
        return_entropy: Return the pair of the log-probabilities and the rows' entropies, from the
            same read unless the call is `batch_invariant`. `out` takes the first.

    The result for a 16-bit float is float32 by default. Other arguments are `softmax`'s.

    >>> ns.log_prob(np.zeros((2, 4)), [3, 0]).round(3).tolist()
    [-1.386, -1.386]
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    options = on.logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    return steps.log_prob(on, options, indices, ignore_index, return_entropy)


# ---- The Kullback-Leibler and Jensen-Shannon divergences between two softmaxes.


@quick
def kl_divergence(
    x: Array,
    y: Array,
    axis: Axis = -1,
    *,
    softcap: float | None = None,
    temperature: Array | float | None = None,
    where: Array | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> Array:
    """Return `KL(P || Q)` in nats, for `P = softmax(x)` and `Q = softmax(y)`, in one read of each.

    `x` and `y` are logits of one shape, and may differ in type. The options apply to both. The
    result is never negative, exactly 0 for equal logits, and `inf` where `y` is `-inf` and `x` is
    not. For 16-bit floats it is float32 by default. Other arguments are `softmax`'s.

    >>> print(ns.kl_divergence([0.0, -np.inf], [0.0, 0.0]).round(3))
    0.693
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    options = on.logit_options(softcap=softcap, where=where, temperature=temperature)
    return steps.kl_divergence(on, options, y)


@quick
def js_divergence(
    x: Array,
    y: Array,
    axis: Axis = -1,
    *,
    beta: float = 0.5,
    softcap: float | None = None,
    temperature: Array | float | None = None,
    where: Array | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> Array:
    """Return `beta KL(P || M) + (1 - beta) KL(Q || M)`, where `M = beta P + (1 - beta) Q`.

    `beta` is strictly between 0 and 1. It reads `x` and `y` twice, and is always finite where both
    softmaxes exist. The rest is as in `kl_divergence`.

    >>> print(ns.js_divergence([0.0, -np.inf], [-np.inf, 0.0]).round(3))
    0.693
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    options = on.logit_options(softcap=softcap, where=where, temperature=temperature)
    return steps.js_divergence(on, options, y, beta)
