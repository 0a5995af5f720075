"""Replacements for `softmax`, `log_softmax` and `logsumexp` of `scipy.special`.

They have SciPy's signatures, so you only change the import. As in SciPy, the default is
`axis=None`, which normalises over the whole array.

>>> from numba_softmax import special
>>> special.softmax([0.0, 0.0])
array([0.5, 0.5])

They compute where the array is, so a NumPy array stays on the CPU. Complex numbers and long doubles
have no kernels, and are computed with plain NumPy. The few results that differ from SciPy's are
listed in :doc:`/docs/scipy_and_dask`.
"""

# The overloads overlap on purpose: a tensor is also an `AnyArray`, and the first match wins.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

from typing import Any, Literal, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from .._api import softmax as _api
from .._api.array_types import AnyArray, LibraryArray, Number, PerRow
from .._arrays.adapters import as_numpy, has_adapter, own_device
from .._arrays.labels import check_labels
from .._arrays.views import scalar_if_no_axes
from .._options.table import check_type
from .._problem.request import Axis
from .._support.dtypes import Array
from . import _in_numpy

__all__ = ["log_softmax", "logsumexp", "softmax"]

_NUMBERS = (bool, int, float, complex)
_T = TypeVar("_T")


@overload
def softmax(x: LibraryArray[_T], axis: Axis = None) -> _T: ...
@overload
def softmax(x: Number, axis: Axis = None) -> np.inexact[Any]: ...
@overload
def softmax(x: AnyArray, axis: Axis = None) -> NDArray[Any]: ...
def softmax(x: Array, axis: Axis = None) -> Array:
    """Return `exp(x) / sum(exp(x))`, like `scipy.special.softmax`.

    Parameters
    ----------
    x : array_like
        The logits. They may be complex.
    axis : int or tuple of ints, optional
        The axis or axes to normalise along. The default is the whole array.

    Returns
    -------
    array
        The probabilities, in the shape of `x`.

    Examples
    --------
    >>> special.softmax([[0, 0], [0, 0]])
    array([[0.25, 0.25],
           [0.25, 0.25]])
    >>> special.softmax([[0, 0], [0, 0]], axis=1)
    array([[0.5, 0.5],
           [0.5, 0.5]])
    """
    x = _as_array(x)
    if _needs_numpy(x):
        return scalar_if_no_axes(_in_numpy.softmax(np.asarray(np.ma.filled(x, -np.inf)), axis))
    device = own_device(x)
    return _api.softmax(x, axis, device=device)


@overload
def log_softmax(x: LibraryArray[_T], axis: Axis = None) -> _T: ...
@overload
def log_softmax(x: Number, axis: Axis = None) -> np.inexact[Any]: ...
@overload
def log_softmax(x: AnyArray, axis: Axis = None) -> NDArray[Any]: ...
def log_softmax(x: Array, axis: Axis = None) -> Array:
    """Return `x - logsumexp(x)`, like `scipy.special.log_softmax`.

    Parameters
    ----------
    x : array_like
        The logits. They may be complex.
    axis : int or tuple of ints, optional
        The axis or axes to normalise along. The default is the whole array.

    Returns
    -------
    array
        The log-probabilities, in the shape of `x`.

    Examples
    --------
    >>> special.log_softmax([0, 0]).round(3)
    array([-0.693, -0.693])
    """
    x = _as_array(x)
    if _needs_numpy(x):
        return scalar_if_no_axes(_in_numpy.log_softmax(np.asarray(np.ma.filled(x, -np.inf)), axis))
    device = own_device(x)
    return _api.log_softmax(x, axis, device=device)


@overload
def logsumexp(
    a: LibraryArray[_T],
    axis: Axis = None,
    b: AnyArray | None = None,
    keepdims: bool = False,
    return_sign: Literal[False] = False,
) -> _T: ...
@overload
def logsumexp(
    a: AnyArray,
    axis: Axis = None,
    b: AnyArray | None = None,
    keepdims: bool = False,
    return_sign: Literal[False] = False,
) -> PerRow: ...
@overload
def logsumexp(
    a: LibraryArray[_T],
    axis: Axis = None,
    b: AnyArray | None = None,
    keepdims: bool = False,
    *,
    return_sign: Literal[True],
) -> tuple[_T, _T]: ...
@overload
def logsumexp(
    a: AnyArray,
    axis: Axis = None,
    b: AnyArray | None = None,
    keepdims: bool = False,
    *,
    return_sign: Literal[True],
) -> tuple[PerRow, PerRow]: ...
@overload
def logsumexp(
    a: AnyArray,
    axis: Axis = None,
    b: AnyArray | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any: ...
def logsumexp(
    a: Array, axis: Axis = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Array:
    """Return `log(sum(b * exp(a)))`, like `scipy.special.logsumexp`.

    Parameters
    ----------
    a : array_like
        The logits. They may be complex.
    axis : int or tuple of ints, optional
        The axis or axes to sum along. The default is the whole array.
    b : array_like, optional
        Weights for the terms. They broadcast against `a`.
    keepdims : bool, default False
        Keeps the reduced axes in the result, with length 1.
    return_sign : bool, default False
        Also returns the sign of the sum. Without it, a negative real sum gives NaN.

    Returns
    -------
    result : array or scalar
        The logarithm of the sum. With `return_sign`, it is that of the sum's absolute value.
    sign : array or scalar
        The sign of the sum. It is returned only with `return_sign`.

    Examples
    --------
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
    device = own_device(a)
    return _api.logsumexp(
        a, axis, b=b, keepdims=keepdims, return_sign=return_sign, dtype=dtype, device=device
    )


def _promoted(a: Array, b: Array) -> tuple[Array, Array, np.dtype[Any] | None]:
    """Return `a` and `b` as NumPy arrays, and the type that SciPy would give the result.

    The type is None where the default of `numba_softmax.logsumexp` will do.
    """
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
