"""Columns: a reduction along any axis but the innermost.

Neighbours in memory now belong to different columns, so a vector lies across them, and so do
neighbouring threads. With vectors of 4 and 2 threads across, a group takes 8 columns:

              columns 0-3   columns 4-7
    index 0       t0            t1
    index 1       t2            t3
    index 2       t4            t5

A thread has a state for each column of its vectors, and reduces with the threads below it. As the
columns get longer, the group is a part of a warp, a block, a cluster or the grid.
"""

from ..._operations.interface import Function, OptionValues, State
from ..._plan import table
from ..._plan.config import KernelConfig, Params
from ..._support.dtypes import DTYPES
from ..arch import cuda, device, udivmod
from ..columns import Columns
from ..io.view import row_viewer
from ..operation import operation_for
from ..reduce.block import block_reduce
from ..reduce.buffer import shared_buffers
from ..reduce.cluster import cluster_prologue, cluster_reduce
from ..reduce.columns import wide_block_reduce, wide_cluster_reduce
from ..reduce.grid import grid_reduce
from ..reduce.warp import warp_reduce
from .storage import row_storage


def strided_kernel(config: KernelConfig) -> Function:
    threads_across = config.threads_across
    columns_per_thread = config.columns_per_thread
    in_cluster = config.scope == "cluster"
    in_warp = config.scope == "warp"
    lanes_per_group = threads_across * config.lanes_per_row
    fragment_shape = config.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    row_view = row_viewer(config)
    load_and_reduce, finalize_and_store = row_storage(config)
    reduce = _column_reduce(config)

    @cuda.jit
    def kernel(params: Params) -> None:
        if in_cluster:
            cluster_prologue()
        if in_warp:
            group, thread = udivmod(cuda.grid(1), lanes_per_group)
        else:
            group, thread = cuda.blockIdx.x, cuda.threadIdx.x
        along, across = udivmod(thread, threads_across)
        first_column = (group * threads_across + across) * columns_per_thread
        view = row_view(params, row=first_column, part=cuda.blockIdx.y, thread=along)
        values = cuda.local.array(fragment_shape, acc_dtype)

        thread_states = load_and_reduce(params, view, values)
        column_states = reduce(thread_states, view.options, params)
        finalize_and_store(params, view, values, thread_states, column_states)

    return kernel


def _column_reduce(config: KernelConfig) -> Function:
    """Return `reduce(states, options, params)`, over the group's scope."""
    reduction = operation_for(config).reduction
    columns = Columns.of(config)
    is_wide = config.threads_across >= table.WIDE_ACROSS
    if config.scope == "warp":
        reduce_warp = warp_reduce(reduction, config.lanes_per_row, columns)
        return device(lambda states, options, params: reduce_warp(states, options))
    if config.scope == "cluster":
        reduce = (wide_cluster_reduce if is_wide else cluster_reduce)(reduction, columns)
    else:
        reduce = (wide_block_reduce if is_wide else block_reduce)(reduction, columns)
    if config.scope == "grid":
        return grid_reduce(reduction, reduce, config.which_launch, columns)

    @device
    def reduce_once(states: State, options: OptionValues, params: Params) -> State:
        return reduce(states, options, shared_buffers(params), call_index=0)

    return reduce_once
