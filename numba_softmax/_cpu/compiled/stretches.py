"""Reducing a stretch of elements where they lie, with no tile: for segments and for `njit`."""

from typing import Any

from ..._operations.interface import Function, OptionValues, Reduction, State, Summation
from ..._plan.table import CPU_ROW_SUM_LENGTH, FIRST_CHAIN_LENGTH
from .intrinsics import add_each, add_in_any_order, max_in_any_order
from .jit import jit


def stretch_reducer(reduction: Reduction, read_element: Function) -> Function:
    """Return `reduce(source, begin, end, row) -> state`, given `read_element(source, i, row)`."""
    summation = reduction.thread_reduce
    assert isinstance(summation, Summation)
    identity = reduction.identity
    combine = reduction.combine
    has_max = reduction.rescale is not None
    lowest = identity[0]
    start, accumulate, to_state, _ = summation
    zeros = (-type(lowest)(0),) * len(start)  # The compiler can drop an addition to -0.0.

    @jit
    def reduce_short(source: Any, begin: int, end: int, row: OptionValues) -> State:
        run_max = lowest
        if has_max:
            for i in range(begin, end):
                run_max = max_in_any_order(run_max, read_element(source, i, row)[0], lowest)
        sums = zeros
        for i in range(begin, end):
            terms = accumulate(zeros, read_element(source, i, row), run_max, row)
            sums = add_in_any_order(sums, terms)
        return to_state(run_max, add_each(start, sums))

    def reduce(source: Any, begin: int, end: int, row: OptionValues) -> State:
        if end - begin <= CPU_ROW_SUM_LENGTH:
            return reduce_short(source, begin, end, row)
        # Each run is longer than the last, which keeps every chain of `combine`, and its rounding
        # error, near the square root of the number of short stretches.
        state = identity
        run = FIRST_CHAIN_LENGTH
        while begin < end:
            of_run = identity
            for first in range(
                begin, min(begin + run * CPU_ROW_SUM_LENGTH, end), CPU_ROW_SUM_LENGTH
            ):
                of_short = reduce_short(source, first, min(first + CPU_ROW_SUM_LENGTH, end), row)
                of_run = combine(of_run, of_short, row)
            state = combine(state, of_run, row)
            begin += run * CPU_ROW_SUM_LENGTH
            run += 1
        return state

    return jit(reduce)
