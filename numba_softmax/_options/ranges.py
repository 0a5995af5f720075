"""Checks of single numbers.

Each takes the argument's name, for its error message, and returns the value that the call will use.
"""

import math
import numbers
import operator
from typing import SupportsFloat, SupportsIndex

import numpy as np

MAX_PICKS = 1024  # The largest `k` of `softmax_top_k`.
MAX_SELECTION_LENGTH = 2**31 - 1  # The longest row of a selection, whose indices are int32.


def number(name: str, value: float) -> float:
    """Return a finite real number, or a 0-d array of one, as a float."""
    if type(value) is not float:
        is_scalar = isinstance(value, numbers.Real) or getattr(value, "ndim", None) == 0
        is_complex = "complex" in str(getattr(value, "dtype", ""))
        if not is_scalar or not hasattr(value, "__float__") or is_complex:
            raise TypeError(f"{name} must be a real number; got {type(value).__name__}")
        if getattr(value, "requires_grad", False):
            raise TypeError(f"{name} requires a gradient, but is taken as a constant; detach it")
        value = as_float(name, value)
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite; got {value}")
    return value


def flag(name: str, value: object) -> bool:
    if type(value) is not bool and not isinstance(value, (numbers.Integral, np.bool_)):
        raise TypeError(f"{name} must be True or False; got {type(value).__name__}")
    return bool(value)


def index(name: str, value: SupportsIndex) -> float:
    """Return an integer as a float, since kernels are passed every scalar option as a float64."""
    if type(value) is not int and (isinstance(value, bool) or not hasattr(value, "__index__")):
        raise TypeError(f"{name} must be an integer; got {value!r}")
    return as_float(name, operator.index(value))


def as_float(name: str, value: SupportsFloat) -> float:
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large for a float64") from None


def share(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be from 0 to 1; got {value}")
    return value


def below_one(name: str, value: float) -> float:
    if not 0 <= value < 1:
        raise ValueError(f"{name} must be at least 0 and below 1; got {value}")
    return value


def not_negative(name: str, value: float) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must not be negative, and must be finite; got {value}")
    return value


def positive(name: str, value: float) -> float:
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be above 0 and finite; got {value}")
    return value


def count_or_zero(name: str, value: float) -> float:
    """A negative count means the same as 0, which turns the option off."""
    return max(value, 0.0)


def pick_count(name: str, value: float) -> float:
    if not 1 <= value <= MAX_PICKS:
        raise ValueError(f"{name} must be from 1 to {MAX_PICKS}; got {int(value)}")
    return value
