"""The blocks of a cluster all-reduce their states through distributed shared memory.

Each block reduces its own threads, and stores its state into a slot in every block, itself too.
Those remote stores count their bytes on the receiver's mbarrier, so a block waits only for its own
slots to fill, and never for a barrier over the whole cluster. The cluster lies along the grid's y,
and has at least two blocks.
"""

from typing import NamedTuple

from ..._operations.interface import OptionValues, Reduction, State
from ..._plan.config import WARP, state_bytes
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
    state_reader,
    udivmod,
)
from .block import BlockReducer, block_reduce
from .buffer import SharedBuffers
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


def cluster_reduce(reduction: Reduction) -> BlockReducer:
    """Return `reduce(state, options, buffers, call_index) -> state`.

    `call_index` counts the cluster reductions that the kernel has done: 0, 1, 2 and so on. One call
    needs two buffers, and more calls need four, since they take turns as in `block_reduce`. Other
    blocks write into them, so a kernel's block reductions need buffers and a count of their own.
    """
    size = state_bytes(reduction.identity)
    reduce_warp = warp_reduce(reduction)
    reduce_block = block_reduce(reduction)
    write_remote = remote_state_writer(reduction.identity)
    read = state_reader("shared", reduction.identity)

    @device
    def reduce(
        state: State, options: OptionValues | None, buffers: SharedBuffers, call_index: int
    ) -> State:
        thread = cuda.threadIdx.x
        lane = udivmod(thread, WARP)[1]
        blocks = cuda.gridDim.y
        warp_buffer, block_buffer, mbarrier, parity = _exchange_for(buffers, call_index)

        of_block = reduce_block(state, options, SharedBuffers(warp_buffer, size=0), call_index=0)
        if call_index == 0:
            cluster_wait()  # For every block's prologue.
        if thread < blocks:
            write_remote(thread, block_buffer + cuda.blockIdx.y * size, mbarrier, of_block)
        if thread == 0:
            mbarrier_expect(mbarrier, blocks * size)
        mbarrier_wait(mbarrier, parity)
        return reduce_warp(read(block_buffer + lane * size, lane < blocks), options)

    return reduce


@device
def _exchange_for(buffers: SharedBuffers, call_index: int) -> Exchange:
    """Even and odd calls have their own buffers and mbarrier.

    A block can be only one call ahead of another, since it needs the other's state to finish one.
    """
    turn = call_index & 1
    warp_buffer = buffers.address + 2 * turn * buffers.size
    mbarrier = shared_base() + turn * MBARRIER_BYTES
    return Exchange(warp_buffer, warp_buffer + buffers.size, mbarrier, (call_index >> 1) & 1)
