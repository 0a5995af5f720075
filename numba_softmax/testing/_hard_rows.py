"""Rows on which a softmax that is nearly right goes wrong."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._api.softmax import softmax
from .._arrays.download import to_host
from .._problem.request import float_type
from .._support.dtypes import DTYPES, Array
from ._compare import assert_close
from ._reference import reference

LENGTHS = (1, 7, 32, 33, 255, 1000, 4099)


def check_softmax(
    f: Callable[[NDArray[Any]], Array],
    *,
    lengths: Iterable[int] = LENGTHS,
    dtype: DTypeLike = np.float32,
) -> None:
    """Raise an AssertionError unless `f(matrix)` is the softmax of each row of a NumPy matrix.

    `f` gets one matrix of `dtype` for each length, with a row of each hard kind. It may return any
    library's array, or fill the matrix and return that. The error names the kind and the length.

    >>> from numba_softmax import testing
    >>> testing.check_softmax(ns.softmax, lengths=[5, 100])
    """
    __tracebackhide__ = True
    element_type = DTYPES[float_type(dtype)]
    lengths = list(lengths) if isinstance(lengths, Iterable) else [lengths]
    if not lengths or not all(isinstance(each, int | np.integer) and each > 0 for each in lengths):
        raise ValueError(f"lengths must be one or more integers above 0; got {lengths}")
    for length in lengths:
        rows = _hard_rows(length)
        x = np.array(list(rows.values())).astype(element_type)
        try:
            result = f(x.copy())
        except Exception as error:
            raise AssertionError(_about_error(f, error, list(rows), x)) from error
        if result is None:
            raise AssertionError("f returned None, and not the softmax")
        y = to_host(result, "f's result")
        if y.shape != x.shape:
            raise AssertionError(f"f gave shape {y.shape} for a matrix of shape {x.shape}")
        y = y.astype(element_type)  # Whatever its own type, it is held to the input's bounds.
        for kind, row, got in zip(rows, x, y, strict=True):
            try:
                assert_close(got, reference(softmax, row))
            except AssertionError as error:
                raise AssertionError(f"wrong for {kind}, at length {length}: {error}") from None


def _hard_rows(length: int) -> dict[str, NDArray[Any]]:
    noise = np.random.default_rng(length).normal(0, 2, length)
    place = np.arange(length)
    is_last = place == length - 1
    return {
        "an ordinary row": noise,
        "a row of equal logits": np.zeros(length),
        "a row near 1000, whose exponentials overflow": noise + 1000,
        "a row near -1000, whose exponentials are all 0": noise - 1000,
        "a row whose last element is by far the largest": noise + 200 * is_last,
        "a row of small terms after a large one": np.where(place == 0, 0, -9.0),
        "a rising row": np.linspace(-8, 8, length),
        "a row that is -inf but for its last element": np.where(is_last, noise, -np.inf),
        "a row whose second half is -inf": np.where(2 * place < length, noise, -np.inf),
    }


def _about_error(f: Callable[..., Any], error: Exception, kinds: list[str], x: NDArray[Any]) -> str:
    """Name the first kind of row that makes `f` raise. The simulator does on an overflow."""

    def raises(row: NDArray[Any]) -> bool:
        try:
            f(np.tile(row, (len(x), 1)))
        except Exception:
            return True
        return False

    kind = next((kind for kind, row in zip(kinds, x, strict=True) if raises(row)), "all the rows")
    return f"f raised {error!r} for {kind}, at length {x.shape[1]}"
