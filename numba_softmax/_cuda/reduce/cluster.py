"""The blocks of a cluster all-reduce their states through distributed shared memory.

Each block reduces its own threads, and stores its state into a slot in every block, itself too.
Those remote stores count their bytes on the receiver's mbarrier, so a block waits only for its own
slots to fill, and never for a barrier over the whole cluster. The cluster lies along the grid's y,
and has at least two blocks.
"""

from typing import NamedTuple

from ..._operations.interface import Function, OptionValues, Reduction, State
from ..._plan.config import WARP
from ..arch import (
    cluster_arrive,
    cluster_wait,
    cuda,
    device,
    fence_mbarrier_init,
    mbarrier_expect,
    mbarrier_init,
    mbarrier_wait,
    remote_state_writer,
    shared_base,
    udivmod,
    unroll,
)
from ..columns import ONE_ROW, Columns
from .block import block_reduce
from .buffer import SharedBuffers, slot_bytes, slots_combiner, state_addresser
from .warp import warp_reduce

MBARRIER_BYTES = 8


class Exchange(NamedTuple):
    """What one cluster reduction uses of shared memory."""

    warp_buffer: int  # With a slot for each warp of this block,
    block_buffer: int  # and for each block of the cluster.
    mbarrier: int
    parity: int  # Of the mbarrier's phase.


@device
def cluster_prologue() -> None:
    """Set up two mbarriers at the start of shared memory. Every thread calls this once, first."""
    if cuda.threadIdx.x == 0:
        mbarrier_init(shared_base())
        mbarrier_init(shared_base() + MBARRIER_BYTES)
        fence_mbarrier_init()
    cluster_arrive()


def cluster_reduce(reduction: Reduction, columns: Columns = ONE_ROW) -> Function:
    """Return `reduce(state, options, buffers, call_index) -> state`.

    `call_index` counts the cluster reductions that the kernel has done: 0, 1, 2 and so on. One call
    needs two buffers, and more calls need four, since they take turns as in `block_reduce`. Other
    blocks write into them, so a kernel's block reductions need buffers and a count of their own.
    """
    threads_across = columns.threads_across
    lanes = WARP // threads_across
    bytes_per_block = slot_bytes(reduction, columns)
    reduce_warp = warp_reduce(reduction, lanes, columns)
    reduce_block = block_reduce(reduction, columns)
    send = _sender(reduction, columns)
    combine_slots = slots_combiner("shared", reduction, columns)

    @device
    def reduce(own: State, options: OptionValues, buffers: SharedBuffers, call_index: int) -> State:
        thread = udivmod(cuda.threadIdx.x, threads_across)[0]
        lane = udivmod(thread, lanes)[1]
        blocks = cuda.gridDim.y
        exchange = exchange_for(buffers, call_index)

        state = reduce_block(
            own, options, SharedBuffers(exchange.warp_buffer, size=0), call_index=0
        )
        if call_index == 0:
            cluster_wait()  # For every block's prologue.
        if thread < blocks:
            send(exchange, thread, state)
        wait_for_blocks(exchange, bytes_per_block)
        state = combine_slots(exchange.block_buffer, lane, lanes, blocks, options)
        return reduce_warp(state, options)

    return reduce


@device
def exchange_for(buffers: SharedBuffers, call_index: int) -> Exchange:
    """Even and odd calls have their own buffers and mbarrier.

    A block can be only one call ahead of another, since it needs the other's state to finish one.
    """
    turn = call_index & 1
    warp_buffer = buffers.address + 2 * turn * buffers.size
    mbarrier = shared_base() + turn * MBARRIER_BYTES
    return Exchange(warp_buffer, warp_buffer + buffers.size, mbarrier, (call_index >> 1) & 1)


@device
def wait_for_blocks(exchange: Exchange, bytes_per_block: int) -> None:
    """Wait until every block's state has arrived in this one."""
    if cuda.threadIdx.x == 0:
        mbarrier_expect(exchange.mbarrier, cuda.gridDim.y * bytes_per_block)
    mbarrier_wait(exchange.mbarrier, exchange.parity)


def _sender(reduction: Reduction, columns: Columns) -> Function:
    """Return `send(exchange, block, state)`, which fills this block's slot in `block`."""
    address = state_addresser(reduction, columns)
    write_remote = remote_state_writer(reduction.identity)
    of_column = columns.getter

    @device
    def send(column: int, exchange: Exchange, block: int, state: State) -> None:
        to = address(exchange.block_buffer, cuda.blockIdx.y, column)
        write_remote(block, to, exchange.mbarrier, of_column(state, column))

    return unroll(send, columns.per_thread)
