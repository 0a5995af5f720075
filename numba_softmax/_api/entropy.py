"""entropy, which is private."""

import numpy as np
from numpy.typing import DTypeLike

from .._arrays.adapters import Array
from .._problem.option_values import logit_options
from .._problem.request import Axis
from .._runtime.dispatch import call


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
    if dtype is None and out is None and _is_16_bit_float(x):
        dtype = np.float32
    return call(
        "entropy", (x, out), axis, options, dtype=dtype, kernel=kernel, device=device, stream=stream
    )[0]


def _is_16_bit_float(x: Array) -> bool:
    if hasattr(x, "dtype"):
        dtype = x.dtype
    elif hasattr(x, "__cuda_array_interface__"):
        return x.__cuda_array_interface__["typestr"][1:] in ("f2", "V2")  # V2 is bfloat16.
    else:
        dtype = np.asarray(x).dtype
    return str(getattr(dtype, "name", dtype)).endswith("float16")
