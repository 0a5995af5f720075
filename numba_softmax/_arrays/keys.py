"""An argument's *key*: all that a call's checks and plan depend on.

An array's key is its shape, strides, type, device and alignment. A float's is the range that it
lies in, and most other arguments are their own keys. `key_function(type(argument))(argument)`
gives it, or raises `NotReplayable`, as for a masked array or a tensor that requires a gradient.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from .._problem.functions import Groups
from .._problem.request import GivenPlan, stream_handle
from .adapters import library_of_arrays
from .library import NotReplayable

KeyFunction = Callable[[Any], Any]
_CONSTANTS = (type(None), int, str, type, np.integer, np.bool_, np.dtype, GivenPlan)


def is_array(value: object) -> bool:
    return type(value) is np.ndarray or library_of_arrays(type(value)) is not None


def _float_key(value: float) -> Any:
    """The checks of a number give one answer from 1e-30 to 1, and one from there to 1e30.

    So do they for the negatives of those. Any other number, such as 0 or 1, is its own key.
    """
    if 1e-30 < value < 1e30 and value != 1:
        return float, "below 1" if value < 1 else "above 1"
    return float, "negative" if -1e30 < value < -1e-30 else value


def _groups_key(groups: Groups) -> Any:
    return Groups, *[key_function(type(part))(part) for part in groups]


def _axes_key(axes: tuple[Any, ...]) -> Any:
    if not all(type(axis) is int for axis in axes):
        raise NotReplayable
    return tuple, axes


def _no_key(value: Any) -> Any:
    raise NotReplayable


_OF_EXACT_TYPES: dict[type, KeyFunction] = {
    np.ndarray: operator.attrgetter("shape", "strides", "dtype"),
    int: operator.index,
    float: _float_key,
    tuple: _axes_key,
    Groups: _groups_key,
}


def _key_function(kind: Any) -> KeyFunction:
    if kind in _OF_EXACT_TYPES:
        return _OF_EXACT_TYPES[kind]
    if hasattr(kind, "__cuda_stream__"):
        return lambda stream: (kind, stream_handle(stream))
    if library := library_of_arrays(kind):
        return library.key
    if issubclass(kind, np.floating):
        return lambda value: (kind, _float_key(float(value)))
    if issubclass(kind, _CONSTANTS) or (kind.__module__, kind.__name__) == ("torch", "dtype"):
        return lambda value: (kind, value)  # With the type, since True equals 1.
    return _no_key


key_function: Callable[[Any], KeyFunction] = cache(_key_function)
