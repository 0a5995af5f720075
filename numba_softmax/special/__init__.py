"""SciPy's three functions, with its signatures: change the import and nothing else.

They compute where the data lives, so a NumPy array stays on the CPU.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._api import softmax as _api
from .._arrays.adapters import as_numpy, has_adapter, own_device
from .._arrays.labels import check_labels
from .._arrays.views import scalar_if_no_axes
from .._options.table import check_type
from .._problem.request import Axis
from .._support.dtypes import Array
from . import _in_numpy

__all__ = ["log_softmax", "logsumexp", "softmax"]

_NUMBERS = (bool, int, float, complex)


def softmax(x: Array, axis: Axis = None) -> Array:
    """Return `exp(x) / sum(exp(x))` over `axis`, by default over the whole array.

    >>> special.softmax([[0, 0], [0, 0]]).tolist()
    [[0.25, 0.25], [0.25, 0.25]]
    """
    x = _as_array(x)
    if _needs_numpy(x):
        return scalar_if_no_axes(_in_numpy.softmax(np.asarray(np.ma.filled(x, -np.inf)), axis))
    return _api.softmax(x, axis, device=own_device(x))


def log_softmax(x: Array, axis: Axis = None) -> Array:
    """Return `x - logsumexp(x)` over `axis`, by default over the whole array.

    >>> special.log_softmax([0, 0]).round(3).tolist()
    [-0.693, -0.693]
    """
    x = _as_array(x)
    if _needs_numpy(x):
        return scalar_if_no_axes(_in_numpy.log_softmax(np.asarray(np.ma.filled(x, -np.inf)), axis))
    return _api.log_softmax(x, axis, device=own_device(x))


def logsumexp(
    a: Array, axis: Axis = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Array:
    """Return `log(sum(b * exp(a)))` over `axis`, by default over the whole array.

    A negative sum gives NaN, unless `return_sign` asks for the pair of the logarithm of its size
    and its sign. With `keepdims` the reduced axes stay, with length 1.

    >>> print(special.logsumexp([0, 0], b=[0.5, 0.5]))
    0.0
    """
    dtype = None
    if not has_adapter(a):
        check_labels({"a": a, "b": b}, None)
        a, b, dtype = _promoted(a, b)
    if dtype is not None and _lacks_kernels(dtype):
        weights = np.asarray(1 if b is None else np.ma.filled(b, 0), dtype)
        logits = np.ma.filled(a.astype(dtype), -np.inf)
        results = _in_numpy.logsumexp(
            logits, axis, weights, keepdims=keepdims, return_sign=return_sign
        )
        results = tuple(map(scalar_if_no_axes, results))
        return results if return_sign else results[0]
    return _api.logsumexp(
        a, axis, b=b, keepdims=keepdims, return_sign=return_sign, dtype=dtype, device=own_device(a)
    )


def _promoted(a: Array, b: Array) -> tuple[Array, Array, np.dtype[Any] | None]:
    """Return `a` and `b` as NumPy arrays, and the type of SciPy's result if `b` has a say in it."""
    a_array = _checked("a", a)
    if b is None:
        return np.atleast_1d(a_array), None, a_array.dtype if _needs_numpy(a_array) else None
    b_array = _checked("b", b)
    # A Python number takes the type of the other operand.
    pairs = (a, a_array), (b, b_array)
    dtype = np.result_type(*(given if type(given) in _NUMBERS else array for given, array in pairs))
    a_array = a_array if b_array.ndim else np.atleast_1d(a_array)
    return a_array, b_array, dtype if dtype.kind in "fc" else None


def _checked(name: str, value: Array) -> NDArray[Any]:
    array = value if isinstance(value, np.ndarray) else as_numpy(name, value, "a")
    if not _needs_numpy(array):
        check_type(name, array.dtype.name)
    return array


def _as_array(x: Array) -> Array:
    return x if isinstance(x, np.ndarray) or has_adapter(x) else as_numpy("x", x, "x")


def _needs_numpy(x: Array) -> bool:
    return isinstance(x, np.ndarray) and _lacks_kernels(x.dtype)


def _lacks_kernels(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "c" or (dtype.kind == "f" and dtype.itemsize > 8)
