"""The Kullback-Leibler and Jensen-Shannon divergences between two softmaxes."""

import numbers

import numpy as np
from numpy.typing import DTypeLike

from .._operations.divergences import NORMALISERS
from .._problem.option_values import logit_options, mixture_options
from .._problem.options import Options
from .._problem.request import Axis, KernelArgument, asked_for
from .._runtime.dispatch import call
from .._support.dtypes import Array


def kl_divergence(
    x: Array,
    y: Array,
    axis: Axis = -1,
    *,
    temperature: Array | float | None = None,
    where: Array | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> Array:
    """Return `KL(P || Q)` in nats, for `P = softmax(x)` and `Q = softmax(y)`, in one read of each.

    `x` and `y` are logits of one shape, and may differ in type. `temperature` and `where` apply to
    both. The result is never negative, exactly 0 for equal logits, and `inf` where `y` is `-inf`
    and `x` is not. For 16-bit floats it is float32 by default. Other arguments are `softmax`'s.

    >>> print(ns.kl_divergence([0.0, -np.inf], [0.0, 0.0]).round(3))
    0.693
    """
    options = _options(y, where, temperature)
    return call(
        "kl_divergence",
        (x, out),
        axis,
        options,
        dtype=dtype,
        kernel=kernel,
        device=device,
        stream=stream,
    )[0]


def js_divergence(
    x: Array,
    y: Array,
    axis: Axis = -1,
    *,
    beta: float = 0.5,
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
    shares = mixture_options(beta)
    options = _options(y, where, temperature)
    is_float64 = asked_for(dtype, out) == "float64"
    _, *normalisers = call(
        "kl_divergence",
        (x, None),
        axis,
        options,
        dtype="float64" if is_float64 else None,  # Both steps must work in the same type.
        kernel=kernel,
        device=device,
        stream=stream,
        keepdims=True,
        row_outputs=NORMALISERS,
        is_first_step=True,
    )
    options |= shares | dict(zip(NORMALISERS, normalisers, strict=True))
    return call(
        "js_divergence",
        (x, out),
        axis,
        options,
        dtype=dtype,
        kernel=kernel,
        device=device,
        stream=stream,
    )[0]


def _options(y: Array, where: Array | None, temperature: Array | float | None) -> Options:
    """The mask of an `np.ma` array `y` hides, as that of `x` does."""
    options = logit_options(where=where, temperature=temperature)
    if np.ma.isMaskedArray(y):
        options["y_mask"] = np.ma.getmaskarray(y)
        y = y.data
    return options | {"y": np.asarray(y) if isinstance(y, numbers.Real) else y}
