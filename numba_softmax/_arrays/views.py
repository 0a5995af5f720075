"""Views and descriptions of NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# An array's shape, strides and dtype. It is quick to make, for use as a cache key.
HostDescription = tuple[tuple[int, ...], tuple[int, ...], np.dtype[Any]]


def describe(arrays: Sequence[NDArray[Any] | None]) -> tuple[HostDescription | None, ...]:
    """Return each array's description. A None, which stands for a missing `out`, stays None."""
    return tuple([None if a is None else (a.shape, a.strides, a.dtype) for a in arrays])


def unmasked(array: Any) -> Any:
    """Return the data of a masked array, and anything else as it is."""
    return array.data if np.ma.isMaskedArray(array) else array


def unbroadcast(array: NDArray[Any]) -> NDArray[Any]:
    """Return the smallest view of an array that broadcasts back to it."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def scalar_if_no_axes(result: NDArray[Any]) -> Any:
    """Turn an array with no axes into a NumPy scalar, as NumPy's own functions do with results."""
    return result if result.ndim else result[()]
