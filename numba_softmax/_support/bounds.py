"""The errors that the manual allows a result of each type."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike


def finfo(dtype: DTypeLike) -> Any:
    return ml_dtypes.finfo(np.dtype(dtype).newbyteorder("="))  # type: ignore[no-untyped-call]


def relative_bound(dtype: DTypeLike) -> float:
    """For a half it is the most that one unit in the last place can be."""
    info = finfo(dtype)
    return {32: 2e-5, 64: 1e-12}.get(info.bits, float(info.eps))


def absolute_floor(dtype: DTypeLike) -> float:
    return 1e-300 if finfo(dtype).bits == 64 else 1e-30
