"""Where the strided kernel's states lie in memory, on their way to being reduced.

A *slot* holds one state. Shared memory has:

    | header | the ends' slots | the threads' slots | the parts' slots | staged fragments |

The header holds a cluster's mbarriers.

The **ends' slots** are for the single elements at the slab's two ends: END_ELEMENTS slots for those
at its start, and then as many for those at its end.

The **threads' slots** are for the components of the threads' vectors. They are laid out like the
strip's elements in one lap, so a column's slots are `strip_width` apart:

    slot     0 1 2 | 3 4 5 | 6 7 8 | 9 10 11        three columns, and a lap of four slab rows
    column   0 1 2 | 0 1 2 | 0 1 2 | 0  1  2

The reduction ends by writing each whole column's state into that column's first slot.

The **parts' slots** are there only if a strip has several blocks: `strip_width` slots for each
block. In a cluster, every block has a copy of them all. A grid keeps them in global memory instead,
at `params.scratch`. `Fold.reduction_bytes` in `_plan/strided.py` sets the shared memory aside.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from ...._operations.interface import Reduction, State
from ...._plan.config import (
    BANK_ROW_BYTES_LOG2,
    END_ELEMENTS,
    SHARED_HEADER,
    KernelConfig,
    Params,
    state_bytes,
)
from ...._problem.layout import VECTOR_BYTES
from ...arch import assume_int32, device, is_below, shared_base, state_reader, state_writer, unroll
from ...columns import Columns
from ...io.fold import FoldView, owns_component, wrap_counter
from ...operation import operation_for
from .views import Strip

# (params, strip, part) -> the address of the first of one part's slots
PartAddress = Callable[[Params, Strip, int], int]


class SharedSlots(NamedTuple):
    """The device functions for the ends' slots and the threads' slots."""

    end_address: Callable[[int], int]  # The address of one of the ends' slots.
    address: Callable[[int], int]  # The address of one of the threads' slots.
    # `read(slot, predicate)` gives the state in one of the threads' slots. If `predicate` is false,
    # it reads nothing and gives the identity.
    read: Callable[[int, bool], State]


def shared_slots(config: KernelConfig) -> SharedSlots:
    return _shared_slots(operation_for(config).reduction)


@cache
def _shared_slots(reduction: Reduction) -> SharedSlots:
    identity = reduction.identity
    size = state_bytes(identity)
    with_gaps = gap_adder(size)

    @device
    def end_address(slot: int) -> int:
        return shared_base() + SHARED_HEADER + slot * size

    @device
    def address(slot: int) -> int:
        return end_address(2 * END_ELEMENTS) + with_gaps(slot * size)

    if identity:
        read_state = state_reader("shared", identity)
        read = device(lambda slot, predicate: read_state(address(slot), predicate))
    else:  # The operation reduces nothing, so its state is empty.
        read = device(lambda slot, predicate: identity)
    return SharedSlots(end_address=end_address, address=address, read=read)


@cache
def gap_adder(size: int) -> Callable[[int], int]:
    """Return `with_gaps(offset)`, which spreads out the threads' slots, of `size` bytes each.

    A thread's slots are neighbours, so the lanes of a warp write several slots apart, and would hit
    only a few of shared memory's banks. A gap after every 128 bytes avoids those bank conflicts.
    """
    gap = min(size, VECTOR_BYTES)
    return device(lambda offset: offset + (assume_int32(offset) >> BANK_ROW_BYTES_LOG2) * gap)


def thread_states_writer(config: KernelConfig) -> Callable[[Params, FoldView, State], object]:
    """Return `write(params, view, thread_states)`, which fills the slots of a thread."""
    is_flat = config.fold == "flat"
    vector_size = config.vector_size
    slot_address = shared_slots(config).address
    write_state = state_writer("shared", operation_for(config).reduction.identity)
    of_component = Columns.of(config).getter

    @device
    def write_one(component: int, params: Params, view: FoldView, thread_states: State) -> None:
        slot = view.slot + component
        if is_flat:
            # `view.slot` is the offset in the slab of the thread's first vector. Near a lap's end,
            # a component may be in the next lap, whose elements use the same slots from 0 again.
            slots = params.fold.threads * vector_size
            slot -= 0 if is_below(slot, slots) else slots
        is_owned = owns_component(view, component)
        write_state(slot_address(slot), is_owned, of_component(thread_states, component))

    return unroll(write_one, vector_size)


def column_states_reader(config: KernelConfig) -> Callable[[Params, FoldView], State]:
    """Return `read(params, view)`, which gives the state of each component's whole column.

    Call it after the reduction. A component that the thread does not own gets the identity.
    """
    is_flat = config.fold == "flat"
    wraps = wrap_counter(config)
    read_slot = shared_slots(config).read

    @device
    def read_one(component: int, params: Params, view: FoldView) -> State:
        if is_flat:
            column = view.column + component
            column -= wraps(params, view.column, component) * params.slab_width
            return read_slot(column, True)
        strip_column = component - view.owned_begin
        return read_slot(strip_column, owns_component(view, component))

    return Columns.of(config).collect(read_one)


def parts_in_shared_memory(config: KernelConfig) -> PartAddress:
    """Return the addresses of the parts' slots in a cluster. They are the same in every block."""
    size = state_bytes(operation_for(config).reduction.identity)

    @device
    def part_address(params: Params, strip: Strip, part: int) -> int:
        fold = params.fold
        return shared_base() + SHARED_HEADER + fold.parts_offset + part * fold.strip_width * size

    return part_address


def parts_in_scratch(config: KernelConfig) -> PartAddress:
    """Return the addresses of the parts' slots in a grid, which has them for all its strips."""
    size = state_bytes(operation_for(config).reduction.identity)

    @device
    def part_address(params: Params, strip: Strip, part: int) -> int:
        fold = params.fold
        return params.scratch + (strip.number * fold.parts + part) * fold.strip_width * size

    return part_address
