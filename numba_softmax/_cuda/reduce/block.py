"""The threads of a block all-reduce their states through shared memory, with one barrier.

Each warp reduces its lanes and writes a slot. After the barrier, every warp reads all the slots,
a lane for each, and reduces those.
"""

from typing import Protocol

from ..._operations.interface import OptionValues, Reduction, State
from ..._plan.config import WARP
from ..arch import cuda, device, udivmod
from ..columns import ONE_ROW, Columns
from .buffer import SharedBuffers, slot_writer, slots_combiner
from .warp import warp_reduce


class BlockReducer(Protocol):
    def __call__(
        self, state: State, options: OptionValues | None, buffers: SharedBuffers, call_index: int
    ) -> State:
        """Combine the states of a block's threads, or of a cluster's. Each thread gets the result.

        All of those threads must call it. `call_index` is the number of times that they have called
        it before with these `buffers`: 0, 1, 2 and so on.
        """


def block_reduce(reduction: Reduction, columns: Columns = ONE_ROW) -> BlockReducer:
    """Return `reduce(state, options, buffers, call_index) -> state`, for a block of whole warps.

    `call_index` counts the block reductions that the kernel has done on `buffers`: 0, 1, 2 and so
    on. Calls take turns on two buffers, each with a slot for every warp. So a warp that is one call
    ahead cannot overwrite a slot that another has yet to read, and the barrier keeps it from
    getting two ahead.
    """
    threads_across = columns.threads_across
    lanes = WARP // threads_across
    reduce_warp = warp_reduce(reduction, lanes, columns)
    write_slot = slot_writer("shared", reduction, columns)
    combine_slots = slots_combiner("shared", reduction, columns)

    @device
    def reduce(
        state: State, options: OptionValues | None, buffers: SharedBuffers, call_index: int
    ) -> State:
        warp, lane = udivmod(udivmod(cuda.threadIdx.x, threads_across)[0], lanes)
        warps = udivmod(cuda.blockDim.x, WARP)[0]
        buffer = buffers.address + (call_index & 1) * buffers.size

        write_slot(buffer, warp, reduce_warp(state, options), lane == 0)
        cuda.syncthreads()
        return reduce_warp(combine_slots(buffer, lane, lanes, warps, options), options)

    return reduce
