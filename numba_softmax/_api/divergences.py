"""The Kullback-Leibler and Jensen-Shannon divergences between two softmaxes."""

from numpy.typing import DTypeLike

from .._problem import functions
from .._problem.request import Axis, KernelArgument
from .._support.dtypes import Array
from .caller import ArrayCaller, quick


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
    return functions.kl_divergence(on, options, y)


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
    return functions.js_divergence(on, options, y, beta)
