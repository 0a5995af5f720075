"""One thread reduces a stretch of a segment, whose length is not known when it is compiled.

So the elements are not kept in registers. Each pass reads them again, from the cache.
"""

from functools import cache

from ..._operations.interface import Function, OptionValues, State, Summation
from ..._plan.config import KernelConfig, Params
from ..arch import device
from ..io.segments import SpanView, element_reader
from ..operation import operation_for


@cache
def stretch_reducer(config: KernelConfig) -> Function:
    """Return `reduce(params, view, begin, end, step, options) -> state`."""
    reduction = operation_for(config).reduction
    summation = reduction.thread_reduce
    assert isinstance(summation, Summation)
    has_max = reduction.rescale is not None
    lowest = reduction.identity[0]
    empty_sums, accumulate, to_state, _ = summation
    read_element = element_reader(config)

    @device
    def reduce(
        params: Params, view: SpanView, begin: int, end: int, step: int, options: OptionValues
    ) -> State:
        end = end if view.has_row else begin
        thread_max = lowest
        index = begin
        while has_max and index < end:
            thread_max = max(thread_max, read_element(params, view, index, options)[0])
            index += step
        sums = empty_sums
        index = begin
        while index < end:
            sums = accumulate(sums, read_element(params, view, index, options), thread_max, options)
            index += step
        return to_state(thread_max, sums)

    return reduce
