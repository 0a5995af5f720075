"""The command's check of a softmax against NumPy in float64."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray


def worst_error(x: NDArray[Any], y: NDArray[Any], axis: int) -> tuple[float, float]:
    """Return the largest relative error in `y`, and the most that we promise for its type."""
    info = ml_dtypes.finfo(y.dtype)  # type: ignore[no-untyped-call]
    allowed = {"float32": 2e-5, "float64": 1e-12}.get(y.dtype.name, float(info.eps))
    # Below this an error counts in absolute terms: the floor, or the type's subnormal spacing.
    tiny = max((1e-300 if y.dtype == np.float64 else 1e-30) / allowed, float(info.smallest_normal))
    with np.errstate(all="ignore"):
        wide, actual = np.atleast_1d(x.astype(np.float64), y.astype(np.float64))
        terms = np.exp(wide - wide.max(axis, keepdims=True, initial=-np.inf))
        expected = terms / terms.sum(axis, keepdims=True)
        errors = np.abs(actual - expected) / np.maximum(expected, tiny)
    return float(np.max(errors, where=~(np.isnan(expected) & np.isnan(actual)), initial=0)), allowed
