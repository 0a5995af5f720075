"""Reducing a stretch of elements where they lie, with no tile: for segments and `njit`."""

from typing import Any, Protocol

from ..._operations.interface import AnyRow, Element, OptionValues, Reduction, State, Summation
from ..._plan.table import FIRST_CHAIN_LENGTH
from ..table import CPU_ROW_SUM_LENGTH
from .intrinsics import add_each, add_in_any_order, max_in_any_order
from .jit import jit


class ReadSource(Protocol):
    def __call__(self, source: Any, i: int, row: AnyRow, /) -> Element:
        """Return element `i`. `source` is whatever the caller needs to find it."""


class ReduceStretch(Protocol):
    def __call__(self, source: Any, begin: Any, end: int, row: AnyRow, /) -> State:
        """Return the state of the elements of `source` in `range(begin, end)`."""


def stretch_reducer(reduction: Reduction, read_element: ReadSource) -> ReduceStretch:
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
        maximum = lowest
        if has_max:
            for i in range(begin, end):
                maximum = max_in_any_order(maximum, read_element(source, i, row)[0], lowest)
        sums = zeros
        for i in range(begin, end):
            terms = accumulate(zeros, read_element(source, i, row), maximum, row)
            sums = add_in_any_order(sums, terms)
        return to_state(maximum, add_each(start, sums))

    def reduce(source: Any, begin: int, end: int, row: OptionValues) -> State:
        if end - begin <= CPU_ROW_SUM_LENGTH:
            return reduce_short(source, begin, end, row)
        # The states of short stretches are combined in chains, and the chains' states in turn. Each
        # chain is longer than the last. So no element goes through more calls of `combine` than a
        # few times the square root of the number of stretches, which limits the rounding error.
        state = identity
        chain_length = FIRST_CHAIN_LENGTH
        while begin < end:
            of_chain = identity
            chain_end = min(begin + chain_length * CPU_ROW_SUM_LENGTH, end)
            for first in range(begin, chain_end, CPU_ROW_SUM_LENGTH):
                of_short = reduce_short(source, first, min(first + CPU_ROW_SUM_LENGTH, end), row)
                of_chain = combine(of_chain, of_short, row)
            state = combine(state, of_chain, row)
            begin += chain_length * CPU_ROW_SUM_LENGTH
            chain_length += 1
        return state

    return jit(reduce)
