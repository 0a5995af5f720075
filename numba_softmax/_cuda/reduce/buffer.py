"""A reduction buffer: an array in memory, with a *slot* for the state of each warp or block.

Where neighbouring threads take different rows, as in the ragged kernel, a slot holds one state for
each of those rows, and a thread reads and writes only its own row's.

A function's `space` says where the buffer is: "shared" or "global" memory.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Protocol

from ..._operations.interface import OptionValues, Reduction, State
from ..._plan.config import Params, state_bytes
from ..arch import cast_like, cuda, device, no_unroll, state_reader, state_writer, udivmod
from ..columns import Columns
from ..io.indexing import shared_region


class SlotWriter(Protocol):
    def __call__(self, buffer: int, slot: int, state: State, predicate: bool) -> None:
        """If `predicate` holds, store `state` in a slot of the buffer at the address `buffer`."""


class SlotReader(Protocol):
    def __call__(self, buffer: int, slot: int, slots: int) -> State:
        """Return the state in one of a buffer's `slots`, or the identity if `slot` is past them."""


class SlotsCombiner(Protocol):
    def __call__(
        self, buffer: int, thread: int, threads: int, slots: int, options: OptionValues | None
    ) -> State:
        """Combine the calling thread's share of the slots: `thread`, `thread + threads` and so on.

        So each of the `threads` holds a different state, and they still have to reduce those.
        """


class SharedBuffers(NamedTuple):
    """Reduction buffers in shared memory, one after another."""

    address: int  # Of the first buffer. It is a multiple of 16, and so is `size`.
    size: int  # The bytes in each buffer, whose slots must fit the largest state that is reduced.


@device
def shared_buffers(params: Params) -> SharedBuffers:
    """Return the two buffers that every plan sets aside. They fit the operation's own state."""
    return SharedBuffers(shared_region(params, 0), params.region_bytes)


def slot_bytes(reduction: Reduction, columns: Columns) -> int:
    return columns.threads_across * state_bytes(reduction.identity)


@cache
def _state_addresser(state_size: int, threads_across: int) -> Callable[[int, int], int]:
    """Return the function that finds, in a slot, the state of the calling thread's row."""

    @device
    def address(buffer: int, slot: int) -> int:
        own_row = udivmod(cuda.threadIdx.x, threads_across)[1]
        return buffer + (slot * threads_across + own_row) * state_size

    return address


def slot_writer(space: str, reduction: Reduction, columns: Columns) -> SlotWriter:
    address = _state_addresser(state_bytes(reduction.identity), columns.threads_across)
    write = state_writer(space, reduction.identity)

    @device
    def write_slot(buffer: int, slot: int, state: State, predicate: bool) -> None:
        write(address(buffer, slot), predicate, state)

    return write_slot


def slot_reader(space: str, reduction: Reduction, columns: Columns) -> SlotReader:
    address = _state_addresser(state_bytes(reduction.identity), columns.threads_across)
    read = state_reader(space, reduction.identity)

    @device
    def read_slot(buffer: int, slot: int, slots: int) -> State:
        return read(address(buffer, slot), slot < slots)

    return read_slot


def slots_combiner(space: str, reduction: Reduction, columns: Columns) -> SlotsCombiner:
    read = slot_reader(space, reduction, columns)
    combine = reduction.combine
    as_state = cast_like(reduction.identity)
    # A block has at most 32 warps, so a whole warp has a lane for each slot in shared memory, and
    # needs no loop. Slots may outnumber the threads in a grid, or if several rows share a warp.
    may_loop = space == "global" or columns.threads_across > 1

    @device
    def combine_slots(
        buffer: int, thread: int, threads: int, slots: int, options: OptionValues | None
    ) -> State:
        state = read(buffer, thread, slots)
        if may_loop:
            first = threads
            while first < slots:
                no_unroll()  # The loop seldom runs, so unrolling it would only add code.
                state = as_state(combine(state, read(buffer, first + thread, slots), options))
                first += threads
        return state

    return combine_slots
