"""From an option's value as a caller gives it to the value in the dict, by its row of the table."""

import numbers
from typing import Any

import numpy as np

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
