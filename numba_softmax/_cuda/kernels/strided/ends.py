"""The few elements at a slab's two *ends*, which no thread's vectors cover.

The *head* is the elements before the slab's first whole vector, and the *tail* those after its
last. In a call with a margin (`margin_of` in `views.py`), each is one vector longer. They go to the
first warp of the first part's block, at most one element to a lane:

    lane       0  1  2 ... 15 | 16 17 18 ... 31
    element    0  1  2 ... 15 | -1 -2 -3 ... -16        counted from the slab's start, or its end

A lane takes its element only if that is in the head or the tail, and in its block's strip. It keeps
the element in a fragment of one, and lane `k` writes its state to number `k` of the ends' slots.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from ...._operations.interface import State
from ...._plan.config import END_ELEMENTS, WARP, KernelConfig, Params
from ...._support.dtypes import SIZES
from ...arch import (
    call_each,
    cast_like,
    cuda,
    device,
    no_unroll,
    state_reader,
    state_writer,
    udivmod,
)
from ...io.fold import FoldView, divmod_by_slab_width
from ...io.load import body_loader
from ...io.store import body_storer
from ...io.view import Fragment
from ...operation import operation_for
from ...reduce.thread import thread_reducer
from .slots import shared_slots
from .views import Strip, column_address, element_viewer, margin_of

EndFunction = Callable[[Params, Strip, Fragment], object]


class SlabEnds(NamedTuple):
    """What the kernel does with the ends. Every thread calls each `(params, strip, end_value)`."""

    load: EndFunction  # Loads the thread's element into `end_value`, its fragment of one.
    store: EndFunction  # After the reduction, stores the element's result.


def slab_ends(config: KernelConfig) -> SlabEnds:
    nothing = call_each([])
    if not config.vectors_wrap:
        return SlabEnds(load=nothing, store=nothing)
    single = config.of_single_elements
    end_view = _end_viewer(config)
    load_element = body_loader(single, "global")
    read_slot = shared_slots(config).read
    finalize = operation_for(config).finalize
    store_element = body_storer(single)

    @device
    def load(params: Params, strip: Strip, end_value: Fragment) -> None:
        if _warp_takes_ends():
            load_element(params, end_view(params, strip), 0, end_value)

    @device
    def store(params: Params, strip: Strip, end_value: Fragment) -> None:
        if _warp_takes_ends():
            view = end_view(params, strip)
            column_state = read_slot(view.slot, view.owned_end > 0)
            stats = finalize(column_state, column_state, view.options)
            store_element(params, view, 0, end_value, stats)

    return SlabEnds(load=load, store=store)


def end_state_writer(config: KernelConfig) -> EndFunction:
    """Return `write_state(params, strip, end_value)`, which fills the ends' slots."""
    end_view = _end_viewer(config)
    reduce_element = thread_reducer(config.of_single_elements)
    end_address = shared_slots(config).end_address
    write = state_writer("shared", operation_for(config).reduction.identity)

    @device
    def write_state(params: Params, strip: Strip, end_value: Fragment) -> None:
        if _warp_takes_ends():
            state = reduce_element(end_value, end_view(params, strip).options)
            write(end_address(cuda.threadIdx.x), True, state)

    return write_state


def ends_adder(config: KernelConfig) -> Callable[[Params, Strip, FoldView, State], State]:
    """Return `add_ends(params, strip, column_view, state)`, for the reduction of one column.

    It gives `state` combined with the states of that column's elements in the head and the tail.
    """
    reduction = operation_for(config).reduction
    combine = reduction.combine
    as_state = cast_like(reduction.identity)
    end_address = shared_slots(config).end_address
    read = state_reader("shared", reduction.identity)
    end_sizes = _end_sizer(config)

    @device
    def add_ends(params: Params, strip: Strip, column_view: FoldView, state: State) -> State:
        head_size, tail_size = end_sizes(params, strip)
        slab_width = params.slab_width
        options = column_view.options
        # How far the column's first element is from the slab's start, and its last from the end.
        from_start, from_end = column_view.column, slab_width - 1 - column_view.column
        while (from_start < head_size) | (from_end < tail_size):
            no_unroll()  # It goes round more than once only in a slab that is narrower than an end.
            of_head = read(end_address(from_start), from_start < head_size)
            of_tail = read(end_address(END_ELEMENTS + from_end), from_end < tail_size)
            state = as_state(combine(state, combine(of_head, of_tail, options), options))
            from_start += slab_width
            from_end += slab_width
        return state

    return add_ends


@cache
def _end_viewer(config: KernelConfig) -> Callable[[Params, Strip], FoldView]:
    """Return `end_view(params, strip)`: the view of a lane's element, empty if it has none."""
    end_sizes = _end_sizer(config)
    element_view = element_viewer(config.of_single_elements)

    @device
    def end_view(params: Params, strip: Strip) -> FoldView:
        is_tail, distance = udivmod(cuda.threadIdx.x, END_ELEMENTS)
        head_size, tail_size = end_sizes(params, strip)
        index, column = divmod_by_slab_width(params, distance)
        if is_tail:
            index, column = params.length - 1 - index, params.slab_width - 1 - column
        strip_column = column - strip.first_column
        is_in_end = distance < (tail_size if is_tail else head_size)
        is_active = is_in_end & (strip_column >= 0) & (strip_column < strip.width)
        return element_view(params, strip, strip_column, index, is_active)

    return end_view


@cache
def _end_sizer(config: KernelConfig) -> Callable[[Params, Strip], tuple[int, int]]:
    """Return `end_sizes(params, strip)`: the elements in the slab's head, and in its tail."""
    vector_size = config.vector_size
    margin = margin_of(config)
    leading = config.operation.leading_operand
    itemsize = SIZES[config.dtypes[leading]]

    @device
    def end_sizes(params: Params, strip: Strip) -> tuple[int, int]:
        start = udivmod(column_address(leading, params, strip, 0), itemsize)[0]  # In elements.
        stop = start + params.length * params.slab_width
        return (-start & (vector_size - 1)) + margin, (stop & (vector_size - 1)) + margin

    return end_sizes


@device
def _warp_takes_ends() -> bool:
    return (cuda.threadIdx.x < WARP) & (cuda.blockIdx.y == 0)
