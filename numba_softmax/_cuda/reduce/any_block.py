"""All-reduces for a user's kernel, whose block may have up to three axes and any number of threads.

Warps are made of consecutive threads, counted along x, then y, then z. If the block's size is no
multiple of 32, its last warp is *partial*, and a shuffle from one of the missing lanes gives an
undefined value. Such a block takes a slower path, which reads only lanes that exist. The library's
own kernels launch whole warps along x, so they use `warp.py` and `block.py` directly.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from ..._operations.interface import Real, Reduction, State
from ..._plan.config import WARP, state_bytes
from ..arch import cast_like, cuda, device, no_unroll, static_shared, udivmod, zipped
from ..columns import ONE_ROW
from .buffer import slot_reader, slot_writer
from .warp import warp_reduce

NO_OPTIONS: Any = ()  # The functions of `numba_softmax.device` take no options.
TREE_STEPS = WARP.bit_length() - 1  # The steps in which a tree combines a warp's 32 lanes into one.

# From the calling thread's state to that of its whole warp or block, which every thread gets.
AllReducer = Callable[[State], State]


@device
def _threads_in_block() -> int:
    return cuda.blockDim.x * cuda.blockDim.y * cuda.blockDim.z


@device
def _own_warp() -> int:
    line = cuda.threadIdx.z * cuda.blockDim.y + cuda.threadIdx.y
    thread_in_block = line * cuda.blockDim.x + cuda.threadIdx.x
    return udivmod(thread_in_block, WARP)[0]


@device
def _has_whole_warps() -> bool:
    return _threads_in_block() & (WARP - 1) == 0


@device
def _read_lane(value: Real, mask: int, lane: int) -> Real:
    return cuda.shfl_sync(mask, value, lane)


_read_state_of_lane = zipped(_read_lane)


def any_warp_reduce(reduction: Reduction) -> AllReducer:
    """Return the all-reduce over all the lanes that the caller's warp has."""
    reduce_whole_warp = warp_reduce(reduction, in_any_block=True)
    reduce_existing_lanes = _existing_lanes_reduce(reduction)

    @device
    def reduce(state: State) -> State:
        if _has_whole_warps():
            return reduce_whole_warp(state, NO_OPTIONS)
        return reduce_existing_lanes(state)

    return reduce


@cache
def _existing_lanes_reduce(reduction: Reduction) -> AllReducer:
    """Combine the states into lane 0 by a tree, and then send its result to every lane.

    A butterfly will not do, since a missing lane would have to pass on the states of others.
    """
    combine = reduction.combine
    as_state = cast_like(reduction.identity)

    @device
    def reduce(own: State) -> State:
        lanes = min(WARP, _threads_in_block() - _own_warp() * WARP)
        mask = (1 << lanes) - 1
        state = as_state(own)
        for step in range(TREE_STEPS):
            no_unroll()
            source = cuda.laneid + (1 << step)
            other = as_state(_read_state_of_lane(state, mask, min(source, lanes - 1)))
            if source < lanes:
                state = as_state(combine(state, other, NO_OPTIONS))
        return as_state(_read_state_of_lane(state, mask, 0))

    return reduce


def any_block_reduce(reduction: Reduction) -> AllReducer:
    """Return the all-reduce over all the threads of the block. It takes two barriers."""
    reduce_whole_warp = warp_reduce(reduction, in_any_block=True)
    reduce_existing_lanes = _existing_lanes_reduce(reduction)
    write_slot = slot_writer("shared", reduction, ONE_ROW)
    read_slot = slot_reader("shared", reduction, ONE_ROW)
    buffer_address = static_shared(WARP * state_bytes(reduction.identity))
    combine = reduction.combine
    as_state = cast_like(reduction.identity)

    @device
    def reduce(own: State) -> State:
        buffer, warp, lane = buffer_address(), _own_warp(), cuda.laneid
        warps = udivmod(_threads_in_block() + WARP - 1, WARP)[0]
        if _has_whole_warps():
            write_slot(buffer, warp, reduce_whole_warp(own, NO_OPTIONS), lane == 0)
            cuda.syncthreads()
            state = reduce_whole_warp(read_slot(buffer, lane, warps), NO_OPTIONS)
        else:
            write_slot(buffer, warp, reduce_existing_lanes(own), lane == 0)
            cuda.syncthreads()
            # The partial warp may have fewer lanes than there are slots, so each thread reads all.
            state = as_state(read_slot(buffer, 0, warps))
            for slot in range(1, warps):
                no_unroll()
                state = as_state(combine(state, read_slot(buffer, slot, warps), NO_OPTIONS))
        # Keep the next call from overwriting a slot that is still being read. `block_reduce` takes
        # turns on two buffers instead, but a user passes no `call_index`.
        cuda.syncthreads()
        return state

    return reduce
