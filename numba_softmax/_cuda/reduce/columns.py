"""Block and cluster reductions for a wide group, which has many columns side by side.

A warp then has few lanes along each column. If every warp combined all the slots for all of its
columns, as `block_reduce` has it do, that would cost more than the softmax itself. Here one thread
combines the slots of each column for everyone, at the price of a second barrier.
"""

from functools import cache

from ..._operations.interface import Function, OptionValues, Reduction, State
from ..._plan.config import WARP, state_bytes
from ..arch import (
    assume_int32,
    cast_like,
    cluster_wait,
    cuda,
    device,
    limit_unroll,
    remote_state_writer,
    state_reader,
    state_writer,
    udivmod,
)
from ..columns import Columns
from .buffer import SharedBuffers, slot_bytes, slot_reader, slot_writer
from .cluster import Exchange, exchange_for, wait_for_blocks
from .warp import warp_reduce


def wide_block_reduce(reduction: Reduction, columns: Columns) -> Function:
    """Return a function that is called like `block_reduce`'s."""
    write_warp_slots = _warp_slots_writer(reduction, columns)
    combine_into = _slots_combiner(reduction, columns)
    read_slot = slot_reader("shared", reduction, columns)

    @device
    def reduce(
        state: State, options: OptionValues, buffers: SharedBuffers, call_index: int
    ) -> State:
        warps = udivmod(cuda.blockDim.x, WARP)[0]
        buffer = buffers.address + (call_index & 1) * buffers.size

        write_warp_slots(buffer, state, options)
        cuda.syncthreads()
        combine_into(buffer, buffer, warps, options)
        cuda.syncthreads()
        return read_slot(buffer, 0, 1)

    return reduce


def wide_cluster_reduce(reduction: Reduction, columns: Columns) -> Function:
    """Return a function that is called like `cluster_reduce`'s."""
    bytes_per_block = slot_bytes(reduction, columns)
    write_warp_slots = _warp_slots_writer(reduction, columns)
    combine_and_send = _slots_sender(reduction, columns)
    combine_into = _slots_combiner(reduction, columns)
    read_slot = slot_reader("shared", reduction, columns)

    @device
    def reduce(
        state: State, options: OptionValues, buffers: SharedBuffers, call_index: int
    ) -> State:
        warps = udivmod(cuda.blockDim.x, WARP)[0]
        exchange = exchange_for(buffers, call_index)

        write_warp_slots(exchange.warp_buffer, state, options)
        cuda.syncthreads()
        if call_index == 0:
            cluster_wait()  # For every block's prologue.
        combine_and_send(exchange, warps, options)
        wait_for_blocks(exchange, bytes_per_block)
        combine_into(exchange.warp_buffer, exchange.block_buffer, cuda.gridDim.y, options)
        cuda.syncthreads()
        return read_slot(exchange.warp_buffer, 0, 1)

    return reduce


def _warp_slots_writer(reduction: Reduction, columns: Columns) -> Function:
    threads_across = columns.threads_across
    reduce_warp = warp_reduce(reduction, WARP // threads_across, columns)
    write_slot = slot_writer("shared", reduction, columns)

    @device
    def write_warp_slots(buffer: int, state: State, options: OptionValues) -> None:
        warp, lane = udivmod(cuda.threadIdx.x, WARP)
        write_slot(buffer, warp, reduce_warp(state, options), lane < threads_across)

    return write_warp_slots


def _slots_combiner(reduction: Reduction, columns: Columns) -> Function:
    """Return `combine_into(to, buffer, slots, options)`, which combines a buffer into one slot."""
    size = state_bytes(reduction.identity)
    slot_size = slot_bytes(reduction, columns)
    combine_column = _column_combiner(reduction, columns)
    write = state_writer("shared", reduction.identity)

    @device
    def combine_into(to: int, buffer: int, slots: int, options: OptionValues) -> None:
        offset = cuda.threadIdx.x * size
        while assume_int32(offset) < slot_size:
            limit_unroll()
            write(to + offset, True, combine_column(buffer, offset, slots, options))
            offset += cuda.blockDim.x * size

    return combine_into


def _slots_sender(reduction: Reduction, columns: Columns) -> Function:
    """Return the function that combines the warps' slots into this block's slot in every block."""
    size = state_bytes(reduction.identity)
    slot_size = slot_bytes(reduction, columns)
    combine_column = _column_combiner(reduction, columns)
    write_remote = remote_state_writer(reduction.identity)

    @device
    def combine_and_send(exchange: Exchange, warps: int, options: OptionValues) -> None:
        to = exchange.block_buffer + cuda.blockIdx.y * slot_size
        offset = cuda.threadIdx.x * size
        while assume_int32(offset) < slot_size:
            limit_unroll()
            state = combine_column(exchange.warp_buffer, offset, warps, options)
            for block in range(cuda.gridDim.y):
                limit_unroll()
                write_remote(block, to + offset, exchange.mbarrier, state)
            offset += cuda.blockDim.x * size

    return combine_and_send


@cache
def _column_combiner(reduction: Reduction, columns: Columns) -> Function:
    """Return the function that combines the states at the same `offset` in every slot.

    A block's size is a multiple of the threads across, so the offsets that a thread takes are
    those of its own columns, whose options it has.
    """
    slot_size = slot_bytes(reduction, columns)
    column_stride = slot_size // columns.per_thread
    combine = reduction.combine
    as_state = cast_like(reduction.identity)
    read = state_reader("shared", reduction.identity)
    of_column = columns.getter

    @device
    def combine_column(buffer: int, offset: int, slots: int, options: OptionValues) -> State:
        row_options = of_column(options, udivmod(offset, column_stride)[0])
        state = read(buffer + offset, True)
        for slot in range(1, assume_int32(slots)):
            limit_unroll()
            state = as_state(
                combine(state, read(buffer + slot * slot_size + offset, True), row_options)
            )
        return state

    return combine_column
