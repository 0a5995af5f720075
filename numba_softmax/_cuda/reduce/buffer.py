"""A reduction buffer: an array in memory, with a *slot* for the state of each warp or block.

Where neighbouring threads have different rows, as in the ragged kernel, a slot has a state a row.
"""

from functools import cache
from typing import NamedTuple, Protocol

from ..._operations.interface import Function, OptionValues, Reduction, State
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

    address: int  # A multiple of 16, as is the size.
    size: int  # The bytes in each: enough for the largest state that the kernel reduces.


@device
def shared_buffers(params: Params) -> SharedBuffers:
    """Return the REDUCTION_BUFFERS that a plan sets aside, which fit the operation's own state."""
    return SharedBuffers(shared_region(params, 0), params.region_bytes)


def slot_bytes(reduction: Reduction, columns: Columns) -> int:
    return columns.threads_across * state_bytes(reduction.identity)


@cache
def _state_addresser(size: int, threads_across: int) -> Function:
    @device
    def address(buffer: int, slot: int) -> int:
        return (
            buffer + (slot * threads_across + udivmod(cuda.threadIdx.x, threads_across)[1]) * size
        )

    return address


def slot_writer(space: str, reduction: Reduction, columns: Columns) -> SlotWriter:
    """Return `write(buffer, slot, state, predicate)`."""
    address = _state_addresser(state_bytes(reduction.identity), columns.threads_across)
    write = state_writer(space, reduction.identity)
    return device(
        lambda buffer, slot, state, predicate: write(address(buffer, slot), predicate, state)
    )


def slot_reader(space: str, reduction: Reduction, columns: Columns) -> SlotReader:
    """Return `read(buffer, slot, slots)`, which gives the identity past the last of `slots`."""
    address = _state_addresser(state_bytes(reduction.identity), columns.threads_across)
    read = state_reader(space, reduction.identity)
    return device(lambda buffer, slot, slots: read(address(buffer, slot), slot < slots))


def slots_combiner(space: str, reduction: Reduction, columns: Columns) -> SlotsCombiner:
    """Return `combine_slots(buffer, thread, threads, slots, options)`.

    The `threads` along a row divide the slots among them, and each combines its own.
    """
    read = slot_reader(space, reduction, columns)
    combine = reduction.combine
    as_state = cast_like(reduction.identity)
    # A block has at most 32 warps and a cluster 16 blocks, so a whole warp has a lane for each.
    may_loop = space == "global" or columns.threads_across > 1

    @device
    def combine_slots(
        buffer: int, thread: int, threads: int, slots: int, options: OptionValues | None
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
