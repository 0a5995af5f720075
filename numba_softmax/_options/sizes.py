"""How large and how small an option may be, in the type that a call works in.

Kernels round an option to that type. One that became infinite or 0 there would give a wrong result,
so it is refused.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# A logit's gap to its row's maximum overflows when it is beyond the largest float, and its
# probability is then 0. That is right if the gap is at least this many times the temperature.
_GAP_OF_NO_WEIGHT = 1024
_FACTORS_OF_LOGITS = ("temperature", "scale", "softcap", "b")  # These must not round to 0 either.
SIZED = frozenset((*_FACTORS_OF_LOGITS, "alpha", "beta", "z_loss", "weight"))


class Sizes(NamedTuple):
    """The bounds of an option's absolute value. They do not apply to 0, infinity or NaN."""

    least: float
    most: float


@cache
def sizes_of(name: str, dtype: str) -> Sizes:
    limits = np.finfo(dtype)
    least = float(limits.tiny) if name in _FACTORS_OF_LOGITS else 0.0
    return Sizes(least, float(limits.max) / (_GAP_OF_NO_WEIGHT if name == "temperature" else 1))


def size_error(name: str, value: float, dtype: str) -> ValueError:
    least, most = sizes_of(name, dtype)
    bound = f"at most {most:.4g}" if abs(value) > most else f"at least {least:.4g}"
    remedy = ". Give x as float64 for a wider range" if dtype == "float32" else ""
    return ValueError(
        f"{name} must have a size of {bound}, since the work is done in {dtype}; "
        f"got {value}{remedy}"
    )


def check_sizes(name: str, values: NDArray[Any], dtype: str) -> None:
    """Check an array on the host. `name` is one of `SIZED`."""
    if name in ("b", "weight") and _rounds_well(values, dtype):  # These may be as large as x.
        return
    least, most = sizes_of(name, dtype)
    sizes = np.abs(values.astype(np.float64))
    if sizes.size and not least <= sizes.min() <= sizes.max() <= most:
        is_wrong = ((sizes > 0) & (sizes < least)) | ((sizes > most) & (sizes < np.inf))
        if is_wrong.any():
            raise size_error(name, float(values[is_wrong][0]), dtype)


def _rounds_well(values: NDArray[Any], dtype: str) -> bool:
    """Whether no value overflows or underflows in `dtype`. It takes one pass, and little memory."""
    if dtype == "float64" or values.dtype.name != "float64":
        return True
    chunks = np.nditer(values, ("external_loop", "buffered", "zerosize_ok"), buffersize=2**15)
    try:
        with np.errstate(over="raise", under="raise"):
            for chunk in chunks:
                np.asarray(chunk, dtype)
    except FloatingPointError:
        return False
    return True
