"""The threads of a block all-reduce their states through shared memory, with one barrier.

Each warp reduces its lanes, and writes its state to its own slot of a buffer. After the barrier,
every warp reads all the slots, one in each lane, and reduces those.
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
    """Return the all-reduce over a block of whole warps.

    Calls take turns on two buffers, by their `call_index`, and each buffer has a slot for every
    warp. So a warp that is one call ahead cannot overwrite a slot that another has yet to read, and
    the barrier keeps it from getting two ahead.
    """
    threads_across = columns.threads_across
    lanes = WARP // threads_across  # The lanes of each warp that work on the same row.
    reduce_warp = warp_reduce(reduction, lanes, columns)
    write_slot = slot_writer("shared", reduction, columns)
    combine_slots = slots_combiner("shared", reduction, columns)

    @device
    def reduce(
        state: State, options: OptionValues | None, buffers: SharedBuffers, call_index: int
    ) -> State:
        thread_in_row = udivmod(cuda.threadIdx.x, threads_across)[0]
        warp, lane = udivmod(thread_in_row, lanes)
        warps = udivmod(cuda.blockDim.x, WARP)[0]
        buffer = buffers.address + (call_index & 1) * buffers.size

        of_warp = reduce_warp(state, options)
        write_slot(buffer, slot=warp, state=of_warp, predicate=lane == 0)
        cuda.syncthreads()
        of_slots = combine_slots(buffer, thread=lane, threads=lanes, slots=warps, options=options)
        return reduce_warp(of_slots, options)

    return reduce
