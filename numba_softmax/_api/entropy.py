"""entropy, which is private."""

from numpy.typing import DTypeLike

from .._problem.option_values import logit_options
from .._problem.request import Axis
from .._runtime.dispatch import call
from .._support.dtypes import Array


def entropy(
    x: Array,
    axis: Axis = -1,
    *,
    softcap: float | None = None,
    temperature: Array | float | None = None,
    where: Array | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: str | None = None,
    device: str | None = None,
    stream: object = None,
) -> Array:
    """Return the entropy in nats of `softmax(x)` along `axis`, accurate near 0 too.

    A row with a logit of NaN or +inf gives NaN. So does one that is all -inf, except with `where`
    or a masked array, where it gives 0. The result for a 16-bit float is float32 by default.
    Arguments are `softmax`'s.
    """
    options = logit_options(softcap=softcap, where=where, temperature=temperature)
    return call(
        "entropy", (x, out), axis, options, dtype=dtype, kernel=kernel, device=device, stream=stream
    )[0]
