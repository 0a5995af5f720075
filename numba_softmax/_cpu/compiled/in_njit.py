"""What runs when a user's `njit` code calls one of the public functions: one thread, row by row.

The loop over the rows is compiled by stock Numba, as part of the user's function. The work on one
row is compiled our way, and linked into that by `for_njit`.
"""

from functools import cache
from typing import Any

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import register_jitable
from numpy.typing import NDArray

from ..._operations.fused import fused_operation
from ..._operations.interface import Function, Real
from ..._support.dtypes import SIZES
from .elementary import cpu_math
from .intrinsics import loader, storer
from .jit import for_njit, jit
from .stretches import stretch_reducer

Array = NDArray[Any]


def implementation(name: str, dtype: str, rank: int) -> Function:
    """Return the Python function that Numba compiles for `name(x, axis)`, for such an `x`."""
    do_row = _any_row_function(name, dtype)
    itemsize = SIZES[dtype]
    per_row = fused_operation(name).is_read_only

    def of_one_row(x: Array, axis: int = -1) -> Any:
        if not -1 <= axis <= 0:
            raise ValueError("axis is out of range for x")
        stride = x.strides[0] if rank else itemsize
        if per_row:
            return do_row((np.int64(x.ctypes.data), stride, 0, stride, x.size))
        y = np.empty(x.shape, x.dtype)
        do_row((np.int64(x.ctypes.data), stride, np.int64(y.ctypes.data), itemsize, x.size))
        return y

    def of_rows(x: Array, axis: int = -1) -> Array:
        if not -rank <= axis < rank:
            raise ValueError("axis is out of range for x")
        reduced = np.int64(axis + rank if axis < 0 else axis)
        rows = _without(x.shape, reduced)
        x_strides = _without(x.strides, reduced)
        if per_row:
            y = np.empty(rows, x.dtype)
            y_strides = y.strides
            y_stride = 0
        else:
            y = np.empty(x.shape, x.dtype)
            y_strides = _without(y.strides, reduced)
            y_stride = y.strides[reduced]
        for row in np.ndindex(rows):
            x_row = np.int64(x.ctypes.data) + _dot(row, x_strides)
            y_row = np.int64(y.ctypes.data) + _dot(row, y_strides)
            value = do_row((x_row, x.strides[reduced], y_row, y_stride, x.shape[reduced]))
            if per_row:
                y[row] = value
        return y

    return of_rows if rank > 1 else of_one_row


@cache
def _any_row_function(name: str, dtype: str) -> Function:
    """Return a `do_row` for any strides, for `njit` code. It takes its arguments in a tuple."""
    do_contiguous_row = _row_function(name, dtype, is_contiguous=True)
    do_strided_row = _row_function(name, dtype, is_contiguous=False)
    itemsize = SIZES[dtype]
    per_row = fused_operation(name).is_read_only

    def do_row(x: int, x_stride: int, y: int, y_stride: int, length: int) -> Real:
        if x_stride == itemsize and (per_row or y_stride == itemsize):
            return do_contiguous_row(x, x_stride, y, y_stride, length)
        return do_strided_row(x, x_stride, y, y_stride, length)

    return for_njit(do_row, 5)


def _row_function(name: str, dtype: str, *, is_contiguous: bool) -> Function:
    """Return `do_row(x, its stride, y, its stride, length)`, where `x` and `y` are addresses.

    `do_row` stores a result for each element in `y`, or else returns the row's one result.
    """
    op = fused_operation(name).row_op(cpu_math(dtype))
    finalize = op.finalize
    per_element = op.output is not None
    result = op.result
    load = loader(dtype)
    store = storer(dtype)

    @jit
    def read_element(source: tuple[int, int], i: int, row: tuple[()]) -> tuple[Real]:
        address, stride = source
        return (load(address, i) if is_contiguous else load(address + i * stride, 0),)

    reduce = stretch_reducer(op.reduction, read_element)

    def do_row(x: int, x_stride: int, y: int, y_stride: int, length: int) -> Real:
        state = reduce((x, x_stride), np.int64(0), length, ())
        stats = finalize(state, state, ())
        if per_element:
            for i in range(length):
                value = result(read_element((x, x_stride), i, ()), stats, (), ())
                if is_contiguous:
                    store(y, i, value)
                else:
                    store(y + i * y_stride, 0, value)
            return state[0]  # Unused, but both branches must return the same type.
        return result(stats, None, ())

    return jit(do_row)


@register_jitable
def _without(numbers: tuple[int, ...], place: int) -> tuple[int, ...]:
    """Return a tuple without one item. Numba cannot slice a tuple at a run-time index."""
    others = numbers[1:]
    for k in range(place):
        others = tuple_setitem(others, k, numbers[k])
    return others


@register_jitable
def _dot(a: tuple[int, ...], b: tuple[int, ...]) -> int:
    total = 0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total
