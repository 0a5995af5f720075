"""Comparing a result with what it should be, within the manual's bounds."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.download import to_host
from .._support.bounds import absolute_floor, finfo, relative_bound
from .._support.dtypes import FLOATS, Array
from ._formulas import extended


class Expected(np.ndarray[Any, Any]):
    """What `reference` returns: a NumPy array that also records how large an error to allow.

    A slice of it, or arithmetic on it, keeps only the values.
    """

    terms: Any = None  # The size of the largest term that went into each element.
    # The further error that comes from rounding the logits, in units of the working type's epsilon.
    slack: Any = 0
    has_float64_input = False

    @classmethod
    def of(cls, values: Any, terms: Any, slack: Any, has_float64_input: bool) -> Expected:
        expected = np.asarray(values).view(cls)
        expected.terms, expected.slack, expected.has_float64_input = terms, slack, has_float64_input
        return expected

    def __repr__(self) -> str:
        return repr(np.asarray(self))


@np.errstate(all="ignore")
def assert_close(got: Array, expected: Array) -> None:
    """Raise an AssertionError unless a result is as accurate as this package promises.

    There is no tolerance to choose. It follows from the type of `got`: one unit in the last place
    for float16 and bfloat16, a relative 2e-5 for float32, and a relative 1e-12 for float64.
    Integers, infinities and NaN must match exactly. :doc:`/docs/numerics` has the whole rule.

    Parameters
    ----------
    got : array_like, or tuple of them
        The result to check. It may be an array of any library, on any device. A Python float
        counts as a float64.
    expected : array_like, or tuple of them
        The right values, in the same shape. They are best taken from `reference`, whose result
        also records where terms cancel, so that the tolerance can allow for that. A slice of such a
        result, or arithmetic on it, loses that record.

    Examples
    --------
    >>> testing.assert_close(np.float32([1 / 3, 2 / 3]), [1 / 3, 2 / 3])
    >>> testing.assert_close(np.float32([0.25, 0.75]), [0.25, 0.7501])  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    AssertionError: 1 of 2 wrong, first at [[1]]: got [0.75], expected [0.7501...
    """
    __tracebackhide__ = True
    if isinstance(got, tuple) or (
        isinstance(expected, tuple) and any(isinstance(each, Expected) for each in expected)
    ):
        if not (
            isinstance(got, tuple) and isinstance(expected, tuple) and len(got) == len(expected)
        ):
            raise AssertionError("got and expected must have the same number of results")
        for pair in zip(got, expected, strict=True):
            assert_close(*pair)
        return
    got, expected = np.asarray(to_host(got, "got")), to_host(expected, "expected")
    if got.shape != expected.shape:
        raise AssertionError(f"got has shape {got.shape}, and expected has {expected.shape}")
    if got.dtype.name in FLOATS:
        rounded = np.asarray(expected).astype(np.float64).astype(got.dtype).astype(np.float64)
        values = got.astype(np.float64)
        is_near = abs(values - extended(expected)) <= _allowed(got.dtype, expected)
        is_same = (values == rounded) | (np.isnan(values) & np.isnan(rounded))
        wrong = ~np.where(np.isfinite(rounded), is_near, is_same)
    elif got.dtype.kind in "biu":
        values, rounded = got, np.asarray(expected)
        wrong = np.asarray(values != rounded)
    else:
        raise TypeError(
            f"got must hold integers or one of {', '.join(FLOATS)}; it holds {got.dtype}"
        )
    if wrong.any():
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} wrong, first at {np.argwhere(wrong)[:3].tolist()}: "
            f"got {values[wrong][:3]}, expected {rounded[wrong][:3]} "
            f"within the bounds for {got.dtype}"
        )


def _allowed(dtype: np.dtype[Any], expected: NDArray[Any]) -> Any:
    """Return the largest absolute error that each element of a result of this type may have."""
    if not isinstance(expected, Expected) or expected.terms is None:
        expected = Expected.of(expected, abs(extended(expected)), 0, False)
    info = finfo(dtype)
    size = expected.terms
    if info.bits == 16:  # One unit in the last place.
        size = np.exp2(np.floor(np.log2(np.maximum(size, float(info.smallest_normal)))))
    working_type = np.float64 if expected.has_float64_input or info.bits == 64 else np.float32
    of_logits = expected.slack * np.finfo(working_type).eps
    return np.maximum(relative_bound(dtype) * size, absolute_floor(dtype)) + of_logits
