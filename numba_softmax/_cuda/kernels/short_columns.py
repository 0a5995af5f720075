"""The warp kernel for short columns: a reduction along any axis but the innermost.

Neighbours in memory now belong to different columns, so a vector lies across them, and so do
neighbouring lanes. With vectors of 4, 2 lanes across and 2 along, a group takes 8 columns:

              columns 0-3   columns 4-7
    index 0       t0            t1
    index 1       t2            t3
    index 2       t0            t1

A lane has a state for each column of its vectors, and reduces with the lanes below it. A group's
columns may come from several slabs, so no lane is idle where a slab is narrow or has an odd width.
"""

from ..._operations.interface import Function
from ..._plan.config import KernelConfig, Params
from ..._support.dtypes import DTYPES
from ..arch import cuda, udivmod
from ..columns import Columns
from ..io.view import row_viewer
from ..operation import operation_for
from ..reduce.warp import warp_reduce
from .storage import in_registers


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
