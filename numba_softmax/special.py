"""SciPy's three functions, with its signatures: change the import and nothing else.

They compute where the data lives, so a NumPy array stays on the CPU.
"""

from typing import Any

import numpy as np

from ._api import softmax as _api
from ._arrays.adapters import as_numpy, own_device
from ._problem.request import Axis
from ._support.dtypes import Array

__all__ = ["log_softmax", "logsumexp", "softmax"]


def softmax(x: Array, axis: Axis = None) -> Array:
    """Return `exp(x) / sum(exp(x))` over `axis`, by default over the whole array."""
    return _unwrapped(_api.softmax(x, axis, device=own_device(x)))


def log_softmax(x: Array, axis: Axis = None) -> Array:
    """Return `x - logsumexp(x)` over `axis`, by default over the whole array."""
    return _unwrapped(_api.log_softmax(x, axis, device=own_device(x)))


def logsumexp(
    a: Array,
    axis: Axis = None,
    b: Array = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Array:
    """Return `log(sum(b * exp(a)))` over `axis`, by default over the whole array.

    A negative sum gives NaN, unless `return_sign` asks for the pair of the logarithm of its size
    and its sign. With `keepdims` the reduced axes stay, with length 1.
    """
    dtype = None
    if device := own_device(a):
        a = as_numpy("a", a, "a") if isinstance(a, list | tuple) else a
        b = as_numpy("b", b, "a") if isinstance(b, list | tuple) else b
        if isinstance(a, np.ndarray | np.generic | int | float):
            dtype = _common_type(a, b)
            a = a if np.ndim(a) or np.ndim(b) else np.atleast_1d(a)
    result = _api.logsumexp(
        a, axis, b=b, keepdims=keepdims, return_sign=return_sign, dtype=dtype, device=device
    )
    return tuple(map(_unwrapped, result)) if return_sign else _unwrapped(result)


def _common_type(a: Array, b: Array) -> np.dtype[Any] | None:
    """SciPy lets the weights widen the result. Types that are not floats are left to the call."""
    if not isinstance(b, np.ndarray | np.generic) or b.dtype.kind not in "biuf":
        return None
    common = np.result_type(a, b)
    return common if common.kind == "f" else None


def _unwrapped(result: Array) -> Array:
    """SciPy returns a scalar where no axis is left."""
    return result[()] if type(result) is np.ndarray and not result.ndim else result
