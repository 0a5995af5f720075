"""The functions of `numba_softmax.device`, which users call in their own kernels.

Each is an operation with a reduction, and with no load or store: the user's threads already hold
the row, in an array for each thread. The code is built when Numba knows that array's type.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal

import numpy as np

from .._operations.fused import fused_operation
from .._operations.interface import Function, Real, Reduction, State, Summation, Sums
from .._support.dtypes import DTYPES
from .arch import MATH, by_element_type, by_number_type, cast_like, device, zipped
from .reduce.any_block import NO_OPTIONS, AllReducer, any_block_reduce, any_warp_reduce

Holder = Literal["thread", "warp", "block"]  # The threads that together hold one row.
# The most terms that are added one after another. A longer chain would round small terms away.
CHAIN_LENGTH = 128


def device_function(name: str, holder: Holder) -> Function:
    """Return the operation `name` as a device function of one thread's share of a row."""
    return by_element_type(partial(_operation_in_type, name, holder))


def all_reduce_function(name: Literal["max", "sum"], holder: Holder) -> Function:
    """Return the device function that all-reduces one number from each thread."""
    return by_number_type(partial(_all_reduce_in_type, name, holder))


@cache
def _all_reduce_in_type(name: str, holder: Holder, dtype: str) -> Function:
    if dtype not in ("float32", "float64", "int32", "int64"):
        raise TypeError(f"value must be a float32, float64, int32 or int64; it is a {dtype}")
    number = DTYPES[dtype].type

    @device
    def add(a: State, b: State, options: object) -> State:
        return (number(a[0] + b[0]),)

    @device
    def larger(a: State, b: State, options: object) -> State:
        return b if (b[0] > a[0]) | (a[0] != a[0]) else a  # As on a GPU, `max` skips NaN.

    lowest = np.nan if dtype in MATH else np.iinfo(dtype).min  # NaN loses to every float.
    identity, combine = (0, add) if name == "sum" else (lowest, larger)
    reduce = _all_reduce(Reduction((number(identity),), combine, is_symmetric=True), holder)
    return device(lambda value: reduce((value,))[0])


@cache
def _operation_in_type(name: str, holder: Holder, dtype: str) -> Function:
    if dtype not in MATH:
        raise TypeError(f"values must hold float32 or float64; it holds {dtype}")
    op = fused_operation(name).row_op(MATH[dtype])
    summation = op.reduction.thread_reduce
    assert isinstance(summation, Summation)
    to_state = summation.to_state
    thread_sums = _summer(summation)
    lowest = op.reduction.identity[0]
    reduce = _all_reduce(op.reduction, holder)
    finalize = op.finalize
    # Softmax writes its results over `values`. An operation with one result for a row returns it.
    in_place = op.output is not None
    result = op.result

    @device
    def function(values: Any) -> Any:
        thread_max = lowest
        for i in range(len(values)):
            thread_max = max(thread_max, values[i])
        thread_state = to_state(thread_max, thread_sums(values, thread_max))
        stats = finalize(thread_state, reduce(thread_state), NO_OPTIONS)
        if in_place:
            for i in range(len(values)):
                values[i] = result((values[i],), stats, NO_OPTIONS, NO_OPTIONS)
            return None
        return result(stats, None, NO_OPTIONS)

    return function


def _summer(summation: Summation) -> Callable[[Any, Real], Sums]:
    """Return the function that adds up the terms of a thread's `values`, however many they are.

    It adds them in chains, and adds up the chains with Kahan's method: what one addition has
    rounded away is carried into the next chain.
    """
    empty_sums = summation.start
    accumulate = summation.accumulate
    as_sums = cast_like(empty_sums)
    add = zipped(device(lambda a, b: a + b))
    rounded_away = zipped(device(lambda chain, before, after: chain - (after - before)))

    @device
    def add_chain(sums: Sums, values: Any, start: int, thread_max: Real) -> Sums:
        for i in range(start, min(start + CHAIN_LENGTH, len(values))):
            sums = accumulate(sums, (values[i],), thread_max, NO_OPTIONS)
        return sums

    @device
    def thread_sums(values: Any, thread_max: Real) -> Sums:
        totals = add_chain(empty_sums, values, 0, thread_max)
        left_over = empty_sums
        for start in range(CHAIN_LENGTH, len(values), CHAIN_LENGTH):
            chain = add_chain(left_over, values, start, thread_max)
            before, totals = totals, as_sums(add(totals, chain))
            left_over = as_sums(rounded_away(chain, before, totals))
        return totals

    return thread_sums


def _all_reduce(reduction: Reduction, holder: Holder) -> AllReducer:
    if holder == "thread":
        return device(lambda state: state)
    return any_warp_reduce(reduction) if holder == "warp" else any_block_reduce(reduction)
