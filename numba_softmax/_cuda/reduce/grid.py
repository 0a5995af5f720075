"""The blocks of a row all-reduce their states through global memory, once in a kernel.

A row's blocks lie along the grid's y axis. Each reduces its own threads, and writes its state to a
slot in `params.scratch`. After a grid-wide sync, or in a second launch, each block reads all the
row's slots and reduces those.
"""

from typing import Protocol

from ..._operations.interface import OptionValues, Reduction, State
from ..._plan.config import Params, WhichLaunch
from ..arch import cuda, device, grid_sync
from ..columns import ONE_ROW
from .block import block_reduce
from .buffer import shared_buffers, slot_bytes, slot_writer, slots_combiner


class GridReducer(Protocol):
    def __call__(self, state: State, options: OptionValues, params: Params) -> State:
        """Combine the states of all the threads of a row's blocks. Each thread gets the result.

        Every thread of the grid must call it, and only once. In the first of two launches the
        result is not known yet, and the thread gets its own `state` back.
        """


def grid_reduce(reduction: Reduction, which_launch: WhichLaunch) -> GridReducer:
    """Return the all-reduce over a row's blocks.

    The "first" of two launches only writes the slots, and the "second" only reads them. The "only"
    launch does both with a grid-wide sync in between, so it must be a cooperative launch.
    """
    reduce_block = block_reduce(reduction)
    bytes_per_block = slot_bytes(reduction, ONE_ROW)
    write_slot = slot_writer("global", reduction, ONE_ROW)
    combine_slots = slots_combiner("global", reduction, ONE_ROW)
    writes = which_launch != "second"
    reads = which_launch != "first"

    @device
    def reduce(state: State, options: OptionValues, params: Params) -> State:
        thread = cuda.threadIdx.x
        threads = cuda.blockDim.x
        buffer = params.scratch + cuda.blockIdx.x * params.parts * bytes_per_block
        if writes:
            of_block = reduce_block(state, options, shared_buffers(params), call_index=0)
            write_slot(buffer, slot=cuda.blockIdx.y, state=of_block, predicate=thread == 0)
        if writes and reads:
            grid_sync()
        if reads:
            of_some_blocks = combine_slots(buffer, thread, threads, params.parts, options)
            return reduce_block(of_some_blocks, options, shared_buffers(params), call_index=1)
        return state

    return reduce
