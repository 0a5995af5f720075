"""SciPy's three functions in plain NumPy, for complex numbers and long doubles.

No GPU has those types, so the kernels do not take them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._problem.request import Axis

Numbers = NDArray[Any]


@np.errstate(all="ignore")
def softmax(x: Numbers, axis: Axis) -> Numbers:
    terms = np.exp(x - _largest_real_part(x, axis))
    return terms / terms.sum(axis, keepdims=True)


@np.errstate(all="ignore")
def log_softmax(x: Numbers, axis: Axis) -> Numbers:
    # Shifting by the whole of the largest element picks SciPy's branch of the logarithm.
    gaps = x - x.max(axis, keepdims=True, initial=-np.inf)
    return gaps - _log_of_sum(np.exp(gaps), gaps == 0, axis)


@np.errstate(all="ignore")
def logsumexp(
    a: Numbers, axis: Axis, b: Numbers, *, keepdims: bool, return_sign: bool
) -> tuple[Numbers, ...]:
    """`a` and `b` have the result's type. The sign of a complex sum is `sum / abs(sum)`."""
    a, b = np.broadcast_arrays(np.atleast_1d(a), b)
    a = np.where(b == 0, -np.inf, a)
    shift = _largest_real_part(a, axis)
    shift = np.where(np.isfinite(shift), shift, 0)
    unweighted = np.exp(a - shift)
    terms = np.where(b == 1, unweighted, b * unweighted)  # A complex 1 times infinity is NaN.
    total = terms.sum(axis, keepdims=True)
    if return_sign:
        sign = np.sign(total)
        flipped = np.where(sign.real < 0, -terms, terms)
        results = [(shift + _log_of_sum(flipped, flipped == 1, axis)).real, sign]
    else:
        results = [shift + _log_of_sum(terms, terms == 1, axis)]
    return tuple(each if keepdims else each.squeeze(axis) for each in results)


def _largest_real_part(x: Numbers, axis: Axis) -> Numbers:
    return x.real.max(axis, keepdims=True, initial=-np.inf)


def _log_of_sum(terms: Numbers, is_one: NDArray[np.bool_], axis: Axis) -> Numbers:
    """Where just one term is 1, `log1p` of the others keeps a result near 0 accurate."""
    others = np.where(is_one, 0, terms).sum(axis, keepdims=True)
    ones = is_one.sum(axis, keepdims=True).astype(terms.dtype)
    return np.where((ones == 1) & np.isfinite(others), np.log1p(others), np.log(ones + others))
