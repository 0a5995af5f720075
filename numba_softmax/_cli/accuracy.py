"""The command's check of a softmax against NumPy in float64, a piece at a time."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._support.bounds import absolute_floor, finfo, relative_bound

PIECE_ELEMENTS = 2**20


@np.errstate(all="ignore")
def worst_error(x: NDArray[Any], y: NDArray[Any], axis: int) -> tuple[float, float]:
    """Return the largest relative error in `y`, and the most that we promise for its type."""
    allowed = relative_bound(y.dtype)
    # For a value below `tiny`, the bound is absolute and not relative. It is the manual's absolute
    # floor, or the spacing of the type's subnormal numbers.
    tiny = max(absolute_floor(y.dtype) / allowed, float(finfo(y.dtype).smallest_normal))
    x, y = (np.moveaxis(np.atleast_1d(each), axis, -1) for each in (x, y))
    errors = [_worst_in_rows(x[rows], y[rows], tiny) for rows in _batches_of_rows(x.shape)]
    return float(np.max(errors, initial=0)), allowed


def _batches_of_rows(shape: tuple[int, ...]) -> Iterator[tuple[int | slice, ...]]:
    """Yield indices that each select about `PIECE_ELEMENTS` in whole rows, or one longer row."""
    inner = math.prod(shape[1:])
    if len(shape) == 1:
        yield ()
    elif inner > PIECE_ELEMENTS:
        yield from ((i, *rest) for i in range(shape[0]) for rest in _batches_of_rows(shape[1:]))
    else:
        step = PIECE_ELEMENTS // max(inner, 1)
        yield from ((slice(first, first + step),) for first in range(0, shape[0], step))


def _worst_in_rows(x: NDArray[Any], y: NDArray[Any], tiny: float) -> float:
    if not x.size:
        return 0
    pieces = [np.s_[..., i : i + PIECE_ELEMENTS] for i in range(0, x.shape[-1], PIECE_ELEMENTS)]
    maxima = x.max(-1, keepdims=True).astype(np.float64)
    sums = sum(np.exp(x[piece] - maxima).sum(-1, keepdims=True) for piece in pieces)
    worst = []
    for piece in pieces:
        expected = np.exp(x[piece] - maxima) / sums
        actual = y[piece].astype(np.float64)
        errors = np.abs(actual - expected) / np.maximum(expected, tiny)
        worst.append(np.max(errors, where=~(np.isnan(expected) & np.isnan(actual)), initial=0))
    return float(np.max(worst))
