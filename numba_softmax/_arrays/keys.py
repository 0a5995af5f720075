"""An argument's *key*: all that a call's checks and plan depend on, but no address or plain number.

`KEY_FUNCTIONS[type(argument)](argument)` gives it. That raises for an argument that has none, such
as a list, a masked array, or a tensor that requires a gradient.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .._problem.functions import Groups
from .._problem.request import GivenPlan, stream_handle
from .adapters import library_of_arrays

KeyFunction = Callable[[Any], Any]
_CONSTANTS = (type(None), int, str, type, np.integer, np.bool_, np.dtype, GivenPlan)


def is_array(value: object) -> bool:
    return type(value) is np.ndarray or library_of_arrays(type(value)) is not None


def _float_key(value: float) -> Any:
    """Every check of a number has one outcome throughout each of these three ranges.

    The values that turn an option off are 0 and 1, which are in none of them.
    """
    if 1e-30 < value < 1e30 and value != 1:
        return float, "below 1" if value < 1 else "above 1"
    return float, "negative" if -1e30 < value < -1e-30 else value


def _items_key(items: tuple[Any, ...]) -> Any:
    return type(items), *[KEY_FUNCTIONS[type(item)](item) for item in items]


def _key_function(kind: Any) -> KeyFunction:
    if library := library_of_arrays(kind):
        return library.key
    if issubclass(kind, np.floating):
        return lambda value: (kind, _float_key(float(value)))
    if hasattr(kind, "__cuda_stream__"):
        return lambda stream: (kind, stream_handle(stream))
    if issubclass(kind, _CONSTANTS) or (kind.__module__, kind.__name__) == ("torch", "dtype"):
        return lambda value: (kind, value)  # With the type, since True equals 1.
    raise KeyError(kind)


class _KeyFunctions(dict[type, KeyFunction]):
    def __missing__(self, kind: type) -> KeyFunction:
        return self.setdefault(kind, _key_function(kind))


KEY_FUNCTIONS = _KeyFunctions(
    {
        np.ndarray: operator.attrgetter("shape", "strides", "dtype"),
        int: operator.index,
        float: _float_key,
        tuple: _items_key,
        Groups: _items_key,
    }
)
