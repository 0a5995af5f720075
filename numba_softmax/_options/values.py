"""Checking the value that a caller gives for an option, by the option's rules in `table.py`."""

import numbers
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._support.dtypes import Array
from .ranges import as_float, flag, index, not_negative, number
from .table import ARRAY_SHAPES, COUNTS, OPTIONS, check_type, option

_HOST_TYPES = (int, float, np.generic, np.ndarray)


def checked_value(name: str, value: Any, *, draws: bool = False) -> Array | float:
    """Return the value as a call's dict of options holds it, or raise an error.

    A single number becomes a float, which suits an input on any device. A masked array is filled
    in. Any other array is returned as it is, and its type, shape and contents are checked later.
    `draws` is passed on to `in_range`.
    """
    rules = OPTIONS[name]
    if rules.shape == "number":
        value = index(name, value) if rules.accepts is COUNTS else number(name, value)
        return rules.check(name, value) if rules.check else value
    if rules.shape == "flag":
        return flag(name, value)
    if type(value) is np.ndarray and value.ndim:
        return value
    if rules.shape in ARRAY_SHAPES:  # The check of shapes will refuse a number.
        return np.asarray(value) if isinstance(value, numbers.Real) else value
    if not isinstance(value, _HOST_TYPES):  # Such as a tensor, which may be on a GPU.
        return value
    if isinstance(value, np.ma.MaskedArray) and rules.masked_as is not None:
        check_type(name, value.dtype.name)
        value = (
            np.where(value.mask, rules.masked_as, value.data) if value.mask.any() else value.data
        )
    if isinstance(value, np.ndarray) and (value.ndim or type(value) is not np.ndarray):
        return value
    # What is left is one number: Python's, a NumPy scalar, or an array with no axes.
    if type(value) is not float or "float64" not in rules.accepts.dtypes:
        check_type(name, "int64" if type(value) is int else np.asarray(value).dtype.name)
    return in_range(name, as_float(name, value), draws=draws)


def in_range(name: str, value: float, *, draws: bool = False) -> float:
    """Check one number against its option's range.

    A call that `draws` a sample also allows a temperature of 0, which picks the row's maximum.
    """
    check = not_negative if draws and name == "temperature" else option(name).check
    return check(name, value) if check else value


# ---- How large and how small an option's magnitude may be
#
# Kernels round an option to the call's accumulator type. An option that became infinite or 0 there
# would give a wrong result, so it is refused.

# A logit's gap to its row's maximum may overflow, and its probability is then 0. That is right only
# if gap / temperature is so large that exp(-gap / temperature) is 0 even in float64, as it is from
# this number on. So a temperature may be at most the largest float divided by this number.
_GAP_OF_ZERO_PROBABILITY = 1024
_FACTORS_OF_LOGITS = ("temperature", "scale", "softcap", "b")  # These must not round to 0 either.
LIMITED_IN_MAGNITUDE = frozenset((*_FACTORS_OF_LOGITS, "alpha", "beta", "z_loss", "weight"))


class Magnitudes(NamedTuple):
    """The bounds of an option's absolute value. They do not apply to 0, infinity or NaN."""

    least: float
    most: float


@cache
def magnitudes_of(name: str, dtype: str) -> Magnitudes:
    limits = np.finfo(dtype)
    least = float(limits.tiny) if name in _FACTORS_OF_LOGITS else 0.0
    most = float(limits.max)
    if name == "temperature":
        most /= _GAP_OF_ZERO_PROBABILITY
    return Magnitudes(least, most)


def magnitude_error(name: str, value: float, dtype: str) -> ValueError:
    least, most = magnitudes_of(name, dtype)
    bound = f"at most {most:.4g}" if abs(value) > most else f"at least {least:.4g}"
    remedy = ". Give x as float64 for a wider range" if dtype == "float32" else ""
    return ValueError(
        f"{name} must have a size of {bound}, since the work is done in {dtype}; "
        f"got {value}{remedy}"
    )


def check_magnitudes(name: str, values: NDArray[Any], dtype: str) -> None:
    """Check an array on the host. `name` is one of `LIMITED_IN_MAGNITUDE`."""
    # These two may have as many elements as x, so try a check first that makes no full copy.
    if name in ("b", "weight") and _rounds_well(values, dtype):
        return
    least, most = magnitudes_of(name, dtype)
    magnitudes = np.abs(values.astype(np.float64))
    if magnitudes.size and not least <= magnitudes.min() <= magnitudes.max() <= most:
        is_wrong = ((magnitudes > 0) & (magnitudes < least)) | (
            (magnitudes > most) & (magnitudes < np.inf)
        )
        if is_wrong.any():
            raise magnitude_error(name, float(values[is_wrong][0]), dtype)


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
