"""The blocks of a cluster all-reduce their states through distributed shared memory.

Each block reduces its own threads. It then stores its state into a slot in the shared memory of
every block of the cluster, itself included. Such a store counts its bytes on an *mbarrier*, a
barrier object in the receiver's shared memory. So a block waits only until its own slots are full,
and a reduction needs no barrier over the whole cluster.

The cluster lies along the grid's y axis, and has at least two blocks.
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

    warp_buffer: int  # The address of a buffer with a slot for each warp of this block.
    block_buffer: int  # The address of a buffer with a slot for each block of the cluster.
    mbarrier: int  # The address of the mbarrier that counts the bytes arriving in `block_buffer`.
    # Each use of an mbarrier is one *phase*. This is 0 if this reduction's is even, and 1 if odd.
    parity: int


@device
def set_up_cluster() -> None:
    """Set up two mbarriers at the start of shared memory.

    Every thread must call this once, before the first reduction. Call it after the loads, so that
    it does not delay them. It waits for nothing: the reduction waits until every block has done it.
    """
    if cuda.threadIdx.x == 0:
        mbarrier_init(shared_base())
        mbarrier_init(shared_base() + MBARRIER_BYTES)
        fence_mbarrier_init()
    cluster_arrive()


def cluster_reduce(reduction: Reduction) -> BlockReducer:
    """Return the all-reduce over a cluster. The kernel must call `set_up_cluster` first.

    One call needs two buffers. More calls need four, since they take turns as in `block_reduce`.
    Other blocks write into these buffers. So if a kernel also calls `block_reduce`, those calls
    need buffers of their own, and a `call_index` of their own.
    """
    state_size = state_bytes(reduction.identity)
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
            cluster_wait()  # Until every block has set up its mbarriers.
        if thread < blocks:  # Thread `k` sends this block's state to block `k`.
            write_remote(thread, block_buffer + cuda.blockIdx.y * state_size, mbarrier, of_block)
        if thread == 0:
            mbarrier_expect(mbarrier, blocks * state_size)
        mbarrier_wait(mbarrier, parity)
        of_one_block = read(block_buffer + lane * state_size, lane < blocks)
        return reduce_warp(of_one_block, options)

    return reduce


@device
def _exchange_for(buffers: SharedBuffers, call_index: int) -> Exchange:
    """Return the buffers and the mbarrier of one call. Even and odd calls have their own.

    Two sets are enough. A block needs every other block's state to finish a call, so it can be at
    most one call ahead of any.
    """
    turn = call_index & 1
    warp_buffer = buffers.address + 2 * turn * buffers.size
    mbarrier = shared_base() + turn * MBARRIER_BYTES
    return Exchange(
        warp_buffer=warp_buffer,
        block_buffer=warp_buffer + buffers.size,
        mbarrier=mbarrier,
        parity=(call_index >> 1) & 1,
    )
