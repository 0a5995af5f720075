"""The rounding errors that the manual allows in a result of each float type."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike


def finfo(dtype: DTypeLike) -> Any:
    """Like `np.finfo`, but it also takes bfloat16, and either byte order."""
    return ml_dtypes.finfo(np.dtype(dtype).newbyteorder("="))  # type: ignore[no-untyped-call]


def relative_bound(dtype: DTypeLike) -> float:
    """Return the largest relative error. For 16-bit floats that is one unit in the last place."""
    info = finfo(dtype)
    return {32: 2e-5, 64: 1e-12}.get(info.bits, float(info.eps))


def absolute_floor(dtype: DTypeLike) -> float:
    """Return the absolute error that is always allowed, since tiny results may be flushed to 0."""
    return 1e-300 if finfo(dtype).bits == 64 else 1e-30
