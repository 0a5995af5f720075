"""The gradients of softmax and log_softmax, from their results."""

from __future__ import annotations

from numpy.typing import DTypeLike

from .._problem.request import Axis
from .._support.dtypes import Array
from .caller import ArrayCaller, quick
from .types import Device, Kernel


@quick
def softmax_backward(
    dy: Array,
    y: Array,
    axis: Axis = -1,
    *,
    scale: float | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: Kernel | None = None,
    device: Device | None = None,
    stream: object = None,
) -> Array:
    """Return the gradient with respect to `x`, given `y = softmax(x)` and the gradient `dy`.

    The result is `scale * y * (dy - sum(dy * y))`, with the sum along `axis`. This is for backward
    passes that you write by hand. `numba_softmax.torch` and `numba_softmax.jax` differentiate
    automatically.

    Parameters
    ----------
    dy : array_like
        The gradient of your loss with respect to `y`.
    y : array_like
        The result of `softmax`. It has the same shape as `dy`, and is on the same device.
    axis : int, tuple of ints or None, default -1
        The `axis` that `softmax` was given.
    scale : float, optional
        The `scale` that `softmax` was given. If it was also given a `temperature` that is a number,
        divide the scale by that. With no scale, pass `1 / temperature`.

    Returns
    -------
    array
        The gradient of the loss with respect to `x`, in the shape and the memory order of `y`.

    Other Parameters
    ----------------
    dtype, out, kernel, device, stream
        As in `softmax`.

    Examples
    --------
    >>> y = ns.softmax([0.0, 0.0])
    >>> ns.softmax_backward([1.0, 0.0], y).round(3)
    array([ 0.25, -0.25])
    """
    on = ArrayCaller(dy, axis, dtype, out, kernel, device, stream, y)
    return on.run("softmax_backward", on.options(scale=scale))[0]


@quick
def log_softmax_backward(
    dy: Array,
    y: Array,
    axis: Axis = -1,
    *,
    scale: float | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: Kernel | None = None,
    device: Device | None = None,
    stream: object = None,
) -> Array:
    """Return the gradient with respect to `x`, given `y = log_softmax(x)` and the gradient `dy`.

    The result is `scale * (dy - exp(y) * sum(dy))`, with the sum along `axis`. This is for backward
    passes that you write by hand. `numba_softmax.torch` and `numba_softmax.jax` differentiate
    automatically.

    Parameters
    ----------
    dy : array_like
        The gradient of your loss with respect to `y`.
    y : array_like
        The result of `log_softmax`. It has the same shape as `dy`, and is on the same device.
    axis : int, tuple of ints or None, default -1
        The `axis` that `log_softmax` was given.
    scale : float, optional
        The `scale` that `log_softmax` was given. If it was also given a `temperature` that is a
        number, divide the scale by that. With no scale, pass `1 / temperature`.

    Returns
    -------
    array
        The gradient of the loss with respect to `x`, in the shape and the memory order of `y`.

    Other Parameters
    ----------------
    dtype, out, kernel, device, stream
        As in `softmax`.

    Examples
    --------
    >>> y = ns.log_softmax([0.0, 0.0])
    >>> ns.log_softmax_backward([1.0, 0.0], y).round(3)
    array([ 0.5, -0.5])
    """
    on = ArrayCaller(dy, axis, dtype, out, kernel, device, stream, y)
    return on.run("log_softmax_backward", on.options(scale=scale))[0]
