"""Columns of any width, in aligned vectors: a reduction along any axis but the innermost.

A thread's vectors lie a multiple of the width apart. So each *slot* of its vector stays in one
column, however the vectors straddle the rows, and the thread keeps a state for each slot. Three
columns, in vectors of 4:

    column   0 1 2 0|1 2 0 1|2 0 1 2|0 1 2 0|1 2 0 1|2 0 1 2        the "flat" fold
    thread     t0   |  t1   |  t2   |  t0   |  t1   |  t2

A wider slab is cut into "strips", in which a thread takes every few rows and ignores the slots that
fall outside its strip. The few elements at a slab's two ends go to one thread each. As the columns
get longer, a strip takes a block, a cluster or the grid, which takes its strips in *waves*.
"""

from ...._operations.interface import Function
from ...._plan.config import KernelConfig, Params
from ...._support.dtypes import DTYPES
from ...arch import cuda, pdl_sync, udivmod
from ...columns import Columns
from ...io.fold import fold_viewer, strip_finder
from ...io.view import row_viewer
from ...operation import operation_for
from ...reduce.cluster import cluster_prologue
from ...reduce.warp import warp_reduce
from ...storage import in_registers, row_storage
from .ends import slab_ends
from .reduce import column_reduce, parts_merger


def strided_kernel(config: KernelConfig) -> Function:
    in_cluster = config.scope == "cluster"
    in_waves = config.is_cooperative
    stores = not config.operation.per_row and config.which_launch != "first"
    fragment_shape = config.fragment_shape
    end_shape = config.of_single_elements.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    find_strip = strip_finder(config)
    fold_view = fold_viewer(config)
    load_and_reduce, finalize_and_store = row_storage(config)
    load_end, share_end, store_end = slab_ends(config)
    reduce, states_of_slots = column_reduce(config)

    @cuda.jit
    def kernel(params: Params) -> None:
        if in_cluster:
            cluster_prologue()
        values = cuda.local.array(fragment_shape, acc_dtype)
        end = cuda.local.array(end_shape, acc_dtype)

        for wave in range(params.fold.waves if in_waves else 1):
            strip = find_strip(params, wave)
            view = fold_view(params, strip)
            load_end(params, strip, end)
            slot_states = load_and_reduce(params, view, values)
            share_end(params, strip, end)
            reduce(params, strip, view, slot_states)  # It also stores each column's row outputs.
            if stores:
                finalize_and_store(params, view, values, slot_states, states_of_slots(params, view))
                store_end(params, strip, end)
            if in_waves:
                cuda.syncthreads()  # The next strip's states take the same shared memory.

    return kernel


def merge_kernel(config: KernelConfig) -> Function:
    """Between two launches, combine the states that the first left for each part of a column."""
    wait_for_previous_kernel = pdl_sync(config.capability)
    find_strip = strip_finder(config)
    merge = parts_merger(config)

    @cuda.jit
    def kernel(params: Params) -> None:
        wait_for_previous_kernel(0)
        merge(params, find_strip(params, 0))

    return kernel


# ---- The warp kernel for short columns: a reduction along any axis but the innermost.
#
# Neighbours in memory now belong to different columns, so a vector lies across them, and so do
# neighbouring lanes. With vectors of 4, 2 lanes across and 2 along, a group takes 8 columns:
#
#               columns 0-3   columns 4-7
#     index 0       t0            t1
#     index 1       t2            t3
#     index 2       t0            t1
#
# A lane has a state for each column of its vectors, and reduces with the lanes below it. A group's
# columns may come from several slabs, so no lane is idle where a slab is narrow or has an odd
# width.


def short_columns_kernel(config: KernelConfig) -> Function:
    threads_across = config.threads_across
    columns_per_thread = config.columns_per_thread
    lanes_per_group = threads_across * config.lanes_per_row
    fragment_shape = config.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    row_view = row_viewer(config)
    load_and_reduce, finalize_and_store = in_registers(config)
    reduce = warp_reduce(operation_for(config).reduction, config.lanes_per_row, Columns.of(config))

    @cuda.jit
    def kernel(params: Params) -> None:
        group, lane = udivmod(cuda.grid(1), lanes_per_group)
        along, across = udivmod(lane, threads_across)
        first_column = (group * threads_across + across) * columns_per_thread
        view = row_view(params, row=first_column, part=0, thread=along)
        values = cuda.local.array(fragment_shape, acc_dtype)

        thread_states = load_and_reduce(params, view, values)
        column_states = reduce(thread_states, view.options)
        finalize_and_store(params, view, values, thread_states, column_states)

    return kernel
