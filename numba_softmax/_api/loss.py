"""Cross entropy."""

from numpy.typing import DTypeLike

from .._problem import functions
from .._problem.request import KernelArgument
from .._support.dtypes import Array
from .caller import ArrayCaller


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
        on, options, targets, weight, ignore_index, label_smoothing, z_loss, reduction
    )
