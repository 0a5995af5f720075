"""The gradients of softmax and log_softmax, from their results."""

from numpy.typing import DTypeLike

from .._problem.request import Axis, KernelArgument
from .._support.dtypes import Array
from .caller import ArrayCaller, quick


@quick
def softmax_backward(
    dy: Array,
    y: Array,
    axis: Axis = -1,
    *,
    scale: float | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> Array:
    """Return `scale * y * (dy - sum(dy * y))`: the gradient of `y = softmax(scale * x)` in `x`.

    `dy` and `y` have one shape and are on one device. Other arguments are `softmax`'s.

    >>> ns.softmax_backward([1.0, 0.0], y=[0.5, 0.5]).tolist()
    [0.25, -0.25]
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
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> Array:
    """Return `scale * (dy - exp(y) * sum(dy))`: the gradient of `log_softmax(scale * x)` in `x`.

    `dy` and `y` have one shape and are on one device. Other arguments are `softmax`'s.

    >>> ns.log_softmax_backward([1.0, 0.0], y=np.log([0.5, 0.5])).round(3).tolist()
    [0.5, -0.5]
    """
    on = ArrayCaller(dy, axis, dtype, out, kernel, device, stream, y)
    return on.run("log_softmax_backward", on.options(scale=scale))[0]
