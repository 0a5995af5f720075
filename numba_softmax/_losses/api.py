"""The public functions for the losses, log-probabilities, entropy and the divergences."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from .._api.caller import ArrayCaller, quick
from .._api.types import Device, Kernel, Reduction
from .._arrays.adapters import type_of
from .._options.table import check_type
from .._problem.request import Axis, asked_for, float_type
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
    reduction: Reduction = "mean",
    z_loss: float = 0.0,
    where: Array | None = None,
    softcap: float | None = None,
    temperature: Array | float | None = None,
    batch_invariant: bool = False,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: Kernel | None = None,
    device: Device | None = None,
    stream: object = None,
) -> Array:
    """Return the cross-entropy loss: `-log_softmax(x)` at each row's target, averaged over rows.

    It follows PyTorch's definition. It reads `x` once, and stores no probabilities.

    Parameters
    ----------
    x : array_like
        The logits, in any array that `softmax` takes.
    targets : array_like
        Each row's class, as integers in the shape of `x` without `axis`. Or each row's
        probabilities for all the classes, as floats in the shape of `x`.
    axis : int, default -1
        The axis of the classes.
    weight : array_like, optional
        One factor for each class, which multiplies that class's part of the loss.
    ignore_index : int, default -100
        A row with this target has no loss and no gradient, and does not count in the mean. If
        `targets` are probabilities, it must be negative.
    label_smoothing : float, default 0.0
        The share of each target, from 0 to 1, that is spread evenly over all the classes.
    reduction : {"mean", "sum", "none"}, default "mean"
        "none" returns each row's loss, and "sum" adds those up. "mean" divides that sum by the
        number of rows that are not ignored, and is NaN if all are ignored. With `weight` and
        integer targets, it divides by the sum of those targets' weights instead.
    z_loss : float, default 0.0
        Adds `z_loss * logsumexp(row)**2` to the loss of each row that is not ignored. It must not
        be negative. This term is not multiplied by `weight`, but "mean" divides it like the rest of
        the loss.
    where : array_like of bool, optional
        Hides the classes at which it is False. A hidden class gets no share of the smoothing, and
        its probability in `targets` is left out. A row whose integer target is hidden has an
        infinite loss. In a call with `where`, a logit of `-inf` counts as hidden too.

    Returns
    -------
    scalar or array
        The loss. With `reduction="none"`, it has the shape of `x` without `axis`.

    Other Parameters
    ----------------
    softcap, temperature, batch_invariant, dtype, out, kernel, device, stream
        As in `softmax`.

    See Also
    --------
    cross_entropy_and_gradient
    numba_softmax.torch.cross_entropy : With autograd.

    Notes
    -----
    A target that is out of range raises a ValueError. If the arrays are on a GPU, that row's loss
    is NaN instead, because a check would have to wait for the GPU.

    An ignored row is not even read, unless the kernel loads it together with its neighbours. That
    happens to short rows, and in the strided kernel.

    Examples
    --------
    >>> x = np.array([[2.0, 1.0, 0.0], [0.0, 0.0, 0.0]])
    >>> ns.cross_entropy(x, [0, 2], reduction="none").round(3)
    array([0.408, 1.099])
    >>> print(ns.cross_entropy(x, [0, 2]).round(3))
    0.753

    Leave the second row out:

    >>> print(ns.cross_entropy(x, [0, -100]).round(3))
    0.408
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
    reduction: Reduction = "mean",
    z_loss: float = 0.0,
    where: Array | None = None,
    softcap: float | None = None,
    temperature: Array | float | None = None,
    batch_invariant: bool = False,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: Kernel | None = None,
    device: Device | None = None,
    stream: object = None,
) -> tuple[Array, Array]:
    """Return the cross-entropy loss, and its gradient with respect to `x`.

    On a GPU, both come from one read of `x`, provided that a row fits in registers and shared
    memory.

    Parameters
    ----------
    x, targets, axis, weight, ignore_index, label_smoothing, reduction, z_loss, where
        As in `cross_entropy`.
    dtype : dtype, optional
        The type of the loss. It does not set the type of the gradient.
    out : array, optional
        An array to write the gradient into. It may be `x` itself.

    Returns
    -------
    loss : scalar or array
        What `cross_entropy` returns.
    gradient : array
        The gradient, in the shape of `x`. By default it has the type of `x` too. With
        `reduction="none"`, it is the gradient of the sum of the losses.

    Other Parameters
    ----------------
    softcap, temperature, batch_invariant, kernel, device, stream
        As in `softmax`.

    Examples
    --------
    >>> loss, gradient = ns.cross_entropy_and_gradient(np.zeros((1, 2)), [0])
    >>> print(loss.round(3))
    0.693
    >>> gradient
    array([[-0.5,  0.5]])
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
    kernel: Kernel | None = None,
    device: Device | None = None,
    stream: object = None,
) -> Array:
    """Return the entropy of each row's softmax: `-sum(P * log(P))`, where `P = softmax(x)`.

    It makes no array of the size of `x`, and stays accurate when the entropy is near 0.

    Parameters
    ----------
    x : array_like
        The logits, in any array that `softmax` takes.
    axis : int, tuple of ints or None, default -1
        The axis or axes that a row lies along. None means all of them.

    Returns
    -------
    array or scalar
        The entropy in nats, in the shape of `x` without `axis`. It is never negative.

    Other Parameters
    ----------------
    dtype : dtype, optional
        The result's type. The default is as in `softmax`, but float16 and bfloat16 give float32.
    softcap, temperature, where, batch_invariant, out, kernel, device, stream
        As in `softmax`.

    Notes
    -----
    A row that holds NaN or `inf` gives NaN. So does a row that is all `-inf`, unless the call has
    `where` or a masked array. There, a row that is all hidden or `-inf` gives 0.

    Examples
    --------
    >>> ns.entropy([[0.0, 0.0], [0.0, 5.0]]).round(3)
    array([0.693, 0.04 ])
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
    kernel: Kernel | None = None,
    device: Device | None = None,
    stream: object = None,
) -> Array:
    """Return the log-probability of one element of each row: `log_softmax(x)` at `indices`.

    It reads `x` once, and makes no array of its size.

    Parameters
    ----------
    x : array_like
        The logits, in any array that `softmax` takes.
    indices : array_like of int
        The class to look up in each row, in the shape of `x` without `axis`.
    axis : int, default -1
        The axis of the classes.
    ignore_index : int, default -100
        A row with this index gets a log-probability of 0, and an entropy of 0.
    return_entropy : bool, default False
        Also returns each row's `entropy`. It comes from the same read of `x`, unless the call is
        `batch_invariant`.

    Returns
    -------
    log_prob : array or scalar
        The log-probabilities, in the shape of `indices`. This is the result that `out` receives.
    entropy : array or scalar
        The entropies, in the same shape. They are returned only with `return_entropy`.

    Other Parameters
    ----------------
    dtype : dtype, optional
        The result's type. The default is as in `softmax`, but float16 and bfloat16 give float32.
    softcap, temperature, where, batch_invariant, out, kernel, device, stream
        As in `softmax`.

    Notes
    -----
    An index that is out of range raises a ValueError. If the arrays are on a GPU, that row gives
    NaN instead, because a check would have to wait for the GPU.

    Examples
    --------
    >>> x = np.array([[2.0, 1.0, 0.0], [0.0, 0.0, 0.0]])
    >>> ns.log_prob(x, [0, 2]).round(3)
    array([-0.408, -1.099])
    >>> log_probs, entropies = ns.log_prob(x, [0, 2], return_entropy=True)
    >>> entropies.round(3)
    array([0.832, 1.099])
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    options = on.logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    return steps.log_prob(on, options, indices, ignore_index, return_entropy)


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
    kernel: Kernel | None = None,
    device: Device | None = None,
    stream: object = None,
) -> Array:
    """Return the Kullback-Leibler divergence `KL(P || Q)` between two softmaxes, for each row.

    With `P = softmax(x)` and `Q = softmax(y)`, that is `sum(P * log(P / Q))`. It reads each input
    once, and makes no array of their size.

    Parameters
    ----------
    x, y : array_like
        The logits of `P` and of `Q`. They have the same shape, and may have different types.
    axis : int, tuple of ints or None, default -1
        The axis or axes that a row lies along. None means all of them.

    Returns
    -------
    array or scalar
        The divergence in nats, in the shape of `x` without `axis`. It is never negative, and is
        exactly 0 for equal logits. It is `inf` if `y` is `-inf` at an element where `x` is not.

    Other Parameters
    ----------------
    softcap, temperature, where
        As in `softmax`. Each applies to both `x` and `y`.
    dtype : dtype, optional
        The result's type. The default is as in `softmax`, but float16 and bfloat16 give float32.
    out, kernel, device, stream
        As in `softmax`.

    Examples
    --------
    >>> x = np.array([[0.0, 0.0], [2.0, 0.0]])
    >>> ns.kl_divergence(x, np.zeros((2, 2))).round(3)
    array([0.   , 0.328])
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
    kernel: Kernel | None = None,
    device: Device | None = None,
    stream: object = None,
) -> Array:
    """Return the Jensen-Shannon divergence between two softmaxes, for each row.

    With `P = softmax(x)`, `Q = softmax(y)` and their mixture `M = beta * P + (1 - beta) * Q`, that
    is `beta * KL(P || M) + (1 - beta) * KL(Q || M)`. It reads each input twice, and makes no array
    of their size.

    Parameters
    ----------
    x, y : array_like
        The logits of `P` and of `Q`. They have the same shape, and may have different types.
    axis : int, tuple of ints or None, default -1
        The axis or axes that a row lies along. None means all of them.
    beta : float, default 0.5
        The share of `P` in the mixture. It must be strictly between 0 and 1.

    Returns
    -------
    array or scalar
        The divergence in nats, in the shape of `x` without `axis`. It is never negative, and is
        exactly 0 for equal logits. Unlike `kl_divergence`, it is never infinite.

    Other Parameters
    ----------------
    softcap, temperature, where
        As in `softmax`. Each applies to both `x` and `y`.
    dtype : dtype, optional
        The result's type. The default is as in `softmax`, but float16 and bfloat16 give float32.
    out, kernel, device, stream
        As in `softmax`.

    Examples
    --------
    Two distributions with nothing in common are `log(2)` apart:

    >>> print(ns.js_divergence([0.0, -np.inf], [-np.inf, 0.0]).round(3))
    0.693
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    options = on.logit_options(softcap=softcap, where=where, temperature=temperature)
    return steps.js_divergence(on, options, y, beta)
