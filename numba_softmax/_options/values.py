"""From an option's value as a caller gives it to the value in the dict, by its row of the table."""

import numbers
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._support.dtypes import Array
from .ranges import as_float, flag, index, not_negative, number
from .table import ARRAY_SHAPES, COUNTS, OPTIONS, check_type, option

_OF_THE_HOST = (int, float, np.generic, np.ndarray)


def checked_value(name: str, value: Any, *, draws: bool = False) -> Array | float:
    """Return a number as a float, which suits an input on any device, and an array as it is."""
    row = OPTIONS[name]
    if row.shape == "number":
        value = index(name, value) if row.accepts is COUNTS else number(name, value)
        return row.check(name, value) if row.check else value
    if row.shape == "flag":
        return flag(name, value)
    if type(value) is np.ndarray and value.ndim:
        return value
    if row.shape in ARRAY_SHAPES:  # The check of shapes will refuse a number.
        return np.asarray(value) if isinstance(value, numbers.Real) else value
    if not isinstance(value, _OF_THE_HOST):
        return value
    if isinstance(value, np.ma.MaskedArray) and row.masked_as is not None:
        check_type(name, value.dtype.name)
        value = np.where(value.mask, row.masked_as, value.data) if value.mask.any() else value.data
    if isinstance(value, np.ndarray) and (value.ndim or type(value) is not np.ndarray):
        return value
    if type(value) is not float or "float64" not in row.accepts.dtypes:
        check_type(name, "int64" if type(value) is int else np.asarray(value).dtype.name)
    return in_range(name, as_float(name, value), draws=draws)


def in_range(name: str, value: float, *, draws: bool = False) -> float:
    """Check one number. In a call that `draws`, a temperature of 0 takes the row's maximum."""
    check = not_negative if draws and name == "temperature" else option(name).check
    return check(name, value) if check else value


# ---- How large and how small an option may be, in the type that a call works in.
#
# Kernels round an option to that type. One that became infinite or 0 there would give a wrong
# result, so it is refused.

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
