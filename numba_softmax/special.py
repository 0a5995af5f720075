"""SciPy's three functions, with its signatures: change the import and nothing else.

They compute where the data lives, so a NumPy array stays on the CPU.
"""

from typing import Any

import numpy as np

from . import _api, _arrays
from ._arguments import Axis

__all__ = ["log_softmax", "logsumexp", "softmax"]


def softmax(x: Any, axis: Axis = None) -> Any:
    """Return `exp(x) / sum(exp(x))` over `axis`, by default over the whole array."""
    return _unwrapped(_api.softmax(x, axis, device=_arrays.home(x)))


def log_softmax(x: Any, axis: Axis = None) -> Any:
    """Return `x - logsumexp(x)` over `axis`, by default over the whole array."""
    return _unwrapped(_api.log_softmax(x, axis, device=_arrays.home(x)))


def logsumexp(
    a: Any, axis: Axis = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """Return `log(sum(b * exp(a)))` over `axis`, by default over the whole array.

    A negative sum gives NaN, unless `return_sign` asks for the pair of the logarithm of its size
    and its sign. With `keepdims` the reduced axes stay, with length 1.
    """
    dtype = None
    if home := _arrays.home(a):
        a = _arrays.as_numpy("a", a, "a") if isinstance(a, list | tuple) else a
        b = _arrays.as_numpy("b", b, "a") if isinstance(b, list | tuple) else b
        if isinstance(a, np.ndarray | np.generic | int | float):
            dtype = _common_type(a, b)
            a = a if np.ndim(a) or np.ndim(b) else np.atleast_1d(a)
    result = _api.logsumexp(
        a, axis, b=b, keepdims=keepdims, return_sign=return_sign, dtype=dtype, device=home
    )
    return tuple(map(_unwrapped, result)) if return_sign else _unwrapped(result)


def _common_type(a: Any, b: Any) -> Any:
    """SciPy lets the weights widen the result. Types that are not floats are left to the call."""
    if not isinstance(b, np.ndarray | np.generic) or b.dtype.kind not in "biuf":
        return None
    common = np.result_type(a, b)
    return common if common.kind == "f" else None


def _unwrapped(result: Any) -> Any:
    """SciPy returns a scalar where no axis is left."""
    return result[()] if type(result) is np.ndarray and not result.ndim else result
