"""One thread reduces the elements of its fragment, which are in registers."""

from typing import Protocol

from ..._operations.interface import (
    Combination,
    Function,
    OptionValues,
    Reduction,
    State,
    Summation,
)
from ..._plan.config import KernelConfig
from ..arch import device, larger
from ..columns import Columns
from ..io.view import Fragment, element_getter
from ..operation import operation_for


class ThreadReducer(Protocol):
    def __call__(self, values: Fragment, options: OptionValues, /) -> State:
        """Return the state of the calling thread's own `values`. No other thread takes part.

        A thread with several columns gets a tuple of states, one for each column.
        """


def thread_reducer(config: KernelConfig, elements: range | None = None) -> ThreadReducer:
    """Return the function that reduces a thread's fragment.

    `elements` limits it to some indices in the fragment, such as `config.body`.
    """
    reduction = operation_for(config).reduction
    identity = reduction.identity
    method = reduction.thread_reduce
    columns = Columns.of(config)
    if elements is None:
        elements = range(config.fragment_shape[-1])

    if method is None or not elements:  # There is nothing to reduce.
        return columns.collect(device(lambda column, values, options: identity))
    if isinstance(method, Combination):
        return columns.collect(_combiner(config, reduction, method, elements))
    return columns.collect(_summer(config, reduction, method, elements))


def _summer(
    config: KernelConfig, reduction: Reduction, summation: Summation, elements: range
) -> Function:
    """For one column: find the maximum, if the state has one, and then add up the terms.

    With the maximum known first, no sum has to be rescaled, so an element takes one exponential.
    """
    start = elements.start
    stop = elements.stop
    has_max = reduction.rescale is not None or summation.has_two_maxima
    has_two_maxima = summation.has_two_maxima
    lowest = reduction.identity[0]  # The maximum of no elements.
    empty_sums = summation.start
    accumulate = summation.accumulate
    to_state = summation.to_state
    element_at = element_getter(config)
    of_column = Columns.of(config).getter

    @device
    def thread_reduce(column: int, values: Fragment, options: OptionValues) -> State:
        row_options = of_column(options, column)
        thread_max = lowest
        if has_max:
            for i in range(start, stop):
                thread_max = larger(thread_max, values[0, column, i])
        second_max = lowest
        if has_two_maxima:
            for i in range(start, stop):
                second_max = larger(second_max, values[1, column, i])
        maxima = (thread_max, second_max) if has_two_maxima else thread_max
        sums = empty_sums
        for i in range(start, stop):
            sums = accumulate(sums, element_at(values, column, i), maxima, row_options)
        return to_state(maxima, sums)

    return thread_reduce


def _combiner(
    config: KernelConfig, reduction: Reduction, method: Combination, elements: range
) -> Function:
    """For one column: make a state of each element, and combine those one after another."""
    start = elements.start
    stop = elements.stop
    identity = reduction.identity
    combine = reduction.combine
    to_state = method.to_state
    element_at = element_getter(config)
    of_column = Columns.of(config).getter

    @device
    def thread_reduce(column: int, values: Fragment, options: OptionValues) -> State:
        row_options = of_column(options, column)
        state = identity
        for i in range(start, stop):
            of_element = to_state(element_at(values, column, i), row_options)
            state = combine(state, of_element, row_options)
        return state

    return thread_reduce
