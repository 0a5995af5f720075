"""The strided kernel: a reduction along any axis but the innermost.

The elements that are reduced together then form a *column*, and neighbours in memory belong to
different columns. The columns that lie side by side are a *slab*. Threads still load aligned
vectors, so each *component* of a vector is in another column, and a thread keeps a state for each
component. A thread's vectors lie a multiple of the slab's width apart, so each component stays in
its column. Here 3 threads take 3 columns, in vectors of 4:

    column   0 1 2 0|1 2 0 1|2 0 1 2|0 1 2 0|1 2 0 1|2 0 1 2
    thread     t0   |  t1   |  t2   |  t0   |  t1   |  t2

That way to lay a block over the columns is the "flat" *fold*. In the other, "strips", a wide slab
is cut into *strips* of neighbouring columns. A strip, or the whole slab in a flat fold, goes to one
block. If its columns are long, it goes to a cluster or to many blocks of the grid, and each block
takes one *part* of their length. The few elements that are in no whole vector, at the two *ends* of
the slab, go to one thread each.

This file has three kernels: `strided_kernel`; `merge_kernel`, which may run between two launches of
that; and `short_columns_kernel`, for columns that need only a few lanes. This folder's
`__init__.py` follows one small array through the first.
"""

from typing import Any

from ...._operations.interface import Function
from ...._plan.config import KernelConfig, Params
from ...._support.dtypes import DTYPES
from ...arch import cuda, pdl_sync, udivmod
from ...columns import Columns
from ...io.view import row_viewer
from ...operation import operation_for
from ...reduce.cluster import set_up_cluster
from ...reduce.warp import warp_reduce
from ...storage import in_registers, row_storage
from .ends import slab_ends
from .reduce import column_reduce, parts_merger
from .slots import column_states_reader
from .views import fold_viewer, strip_finder


def strided_kernel(config: KernelConfig) -> Function:
    """Block `(x, y)` takes part `y` of strip `x`.

    A cooperative grid may have fewer blocks along x than there are strips. It then takes them in
    *waves*: in wave `w`, the block takes strip `w * gridDim.x + x`.
    """
    in_cluster = config.scope == "cluster"
    in_waves = config.is_cooperative
    vectors_wrap = config.vectors_wrap
    # A read-only operation, such as logsumexp, has no result for each element.
    stores_results = not config.operation.is_read_only and config.which_launch != "first"
    fragment_shape = config.fragment_shape
    end_shape = config.of_single_elements.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    find_strip = strip_finder(config)
    fold_view = fold_viewer(config)
    load_and_reduce, finalize_and_store = row_storage(config)
    load_end, store_end = slab_ends(config)
    reduce = column_reduce(config)
    read_column_states = column_states_reader(config)

    @cuda.jit
    def kernel(params: Params) -> None:
        values = cuda.local.array(fragment_shape, acc_dtype)
        # The thread's element from the slab's ends, as a fragment of one.
        end_value: Any = cuda.local.array(end_shape, acc_dtype) if vectors_wrap else None

        for wave in range(params.fold.waves if in_waves else 1):
            strip = find_strip(params, wave)
            view = fold_view(params, strip)

            load_end(params, strip, end_value)
            thread_states = load_and_reduce(params, view, values)  # One for each component.
            if in_cluster:
                set_up_cluster()
            reduce(params, strip, view, thread_states, end_value)  # It stores the row outputs too.

            if stores_results:
                column_states = read_column_states(params, view)
                finalize_and_store(params, view, values, thread_states, column_states)
                store_end(params, strip, end_value)
            if in_waves:
                cuda.syncthreads()  # The next strip's states go to the same shared memory.

    return kernel


def merge_kernel(config: KernelConfig) -> Function:
    """After a first launch has left a state for each part of a column, combine those into one.

    Block `(x, y)` takes a few of the columns of strip `x`.
    """
    wait_for_previous_kernel = pdl_sync(config.capability)
    find_strip = strip_finder(config)
    merge = parts_merger(config)

    @cuda.jit
    def kernel(params: Params) -> None:
        wait_for_previous_kernel()
        merge(params, find_strip(params, 0))

    return kernel


def short_columns_kernel(config: KernelConfig) -> Function:
    """The warp kernel, for short columns. It has no fold, and needs no shared memory.

    Vectors lie across the columns, and so do neighbouring lanes. With vectors of 4, and a group of
    2 lanes across by 2 along, the group takes 8 columns:

                  columns 0-3   columns 4-7
        index 0       t0            t1
        index 1       t2            t3
        index 2       t0            t1

    A lane has a state for each component, and reduces those with the lanes that are drawn above and
    below it. The vector size divides the slab's width, and a group's columns may come from several
    slabs. So no lane is idle where a slab is narrow or has an odd width.
    """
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
