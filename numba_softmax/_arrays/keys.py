"""An argument's *key*: all of it that a call's checks and plan depend on.

Two calls whose arguments have equal keys take the same steps, so `_runtime/replay.py` can replay
the first for the second. An array's key is its shape, strides and type, and for most libraries
also its device and alignment. A float's is the range that it lies in. Most other arguments are
their own keys.

`key_function(type(argument))(argument)` gives the key. It raises `NotReplayable` if there is none,
as for a masked array, or a tensor that requires a gradient.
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
# Arguments of these types are their own keys.
_CONSTANTS = (type(None), int, str, type, np.integer, np.bool_, np.dtype, GivenPlan)


def is_array(value: object) -> bool:
    """Whether a value is a plain NumPy array or another library's array. A list is neither."""
    return type(value) is np.ndarray or library_of_arrays(type(value)) is not None


def _float_key(value: float) -> Any:
    """Return a key that is shared by numbers which no option's check tells apart.

    There are three such ranges: from 1e-30 to 1, from 1 to 1e30, and from -1e30 to -1e-30, all
    without their ends. Any other number, such as 0 or 1, is its own key.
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


# A subclass does not count: it may hold more than these keys show, as a masked array does.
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
        return lambda value: (kind, value)  # The type tells True from 1, which are equal.
    return _no_key


key_function: Callable[[Any], KeyFunction] = cache(_key_function)
