"""A reduction buffer: an array in memory, with a *slot* for the state of each warp or block.

Where a group has several columns, a slot has a state for each, with neighbouring threads' states
next to each other.
"""

from functools import cache
from typing import NamedTuple

from ..._operations.interface import Function, OptionValues, Reduction, State
from ..._plan.config import Params, state_bytes
from ..arch import cast_like, cuda, device, no_unroll, state_reader, state_writer, udivmod, unroll
from ..columns import Columns
from ..io.indexing import shared_region


class SharedBuffers(NamedTuple):
    """Reduction buffers in shared memory, one after another."""

    address: int  # A multiple of 16, as is the size.
    size: int  # The bytes in each: enough for the largest state that the kernel reduces.


@device
def shared_buffers(params: Params) -> SharedBuffers:
    """Return the REDUCTION_BUFFERS that a plan sets aside, which fit the operation's own state."""
    return SharedBuffers(shared_region(params, 0), params.region_bytes)


def slot_bytes(reduction: Reduction, columns: Columns) -> int:
    return columns.threads_across * columns.per_thread * state_bytes(reduction.identity)


def state_addresser(reduction: Reduction, columns: Columns) -> Function:
    """Return `address(buffer, slot, column)`, for one of the calling thread's columns."""
    return _state_addresser(state_bytes(reduction.identity), *columns)


@cache
def _state_addresser(size: int, threads_across: int, per_thread: int) -> Function:
    @device
    def address(buffer: int, slot: int, column: int) -> int:
        across = udivmod(cuda.threadIdx.x, threads_across)[1]
        return buffer + ((slot * per_thread + column) * threads_across + across) * size

    return address


def slot_writer(space: str, reduction: Reduction, columns: Columns) -> Function:
    """Return `write(buffer, slot, state, predicate)`."""
    address = state_addresser(reduction, columns)
    write_state = state_writer(space, reduction.identity)
    of_column = columns.getter

    @device
    def write(column: int, buffer: int, slot: int, state: State, predicate: bool) -> None:
        write_state(address(buffer, slot, column), predicate, of_column(state, column))

    return unroll(write, columns.per_thread)


def slot_reader(space: str, reduction: Reduction, columns: Columns) -> Function:
    """Return `read(buffer, slot, slots)`, which gives the identity past the last of `slots`."""
    address = state_addresser(reduction, columns)
    read_state = state_reader(space, reduction.identity)

    @device
    def read(column: int, buffer: int, slot: int, slots: int) -> State:
        return read_state(address(buffer, slot, column), slot < slots)

    return columns.collect(read)


def slots_combiner(space: str, reduction: Reduction, columns: Columns) -> Function:
    """Return `combine_slots(buffer, thread, threads, slots, options)`.

    The `threads` along a row divide the slots among them, and each combines its own.
    """
    read = slot_reader(space, reduction, columns)
    combine = columns.each(reduction.combine)
    as_state = columns.each(cast_like(reduction.identity))
    # A block has at most 32 warps and a cluster 16 blocks, so a whole warp has a lane for each.
    may_loop = space == "global" or columns.threads_across > 1

    @device
    def combine_slots(
        buffer: int, thread: int, threads: int, slots: int, options: OptionValues
    ) -> State:
        state = read(buffer, thread, slots)
        if may_loop:
            first = threads
            while first < slots:
                no_unroll()  # It seldom goes round.
                state = as_state(combine(state, read(buffer, first + thread, slots), options))
                first += threads
        return state

    return combine_slots
