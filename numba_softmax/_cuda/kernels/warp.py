"""A warp, or a part of one, for each row. The row stays in registers.

A row gets 1, 2, 4, 8, 16 or 32 neighbouring lanes, so a warp takes several short rows at once. The
lanes take the row's 16-byte vectors in turn. With 4 lanes for each row:

    row 0:  t0 t1 t2 t3 t0 t1 t2 t3        each is one vector
    row 1:  t4 t5 t6 t7 t4 t5 t6 t7

Each element is read once and written once, and the lanes need only shuffles to reduce the row.

That is `warp_kernel`. A plan that says that a row "arrives in a tile of its neighbours" runs
`tile_kernel`, further down, which adds a copy through shared memory on the way in and out.
"""

from ..._operations.interface import Function
from ..._plan.config import KernelConfig, Params
from ..._support.dtypes import DTYPES
from ..arch import assume_int32, copy_waiter, cuda, is_below, udivmod
from ..io.load import row_loader
from ..io.store import row_storer
from ..io.tile import tile_loader, tile_row_viewer, tile_storer
from ..io.view import row_viewer
from ..operation import operation_for
from ..reduce.thread import thread_reducer
from ..reduce.warp import warp_reduce


def warp_kernel(config: KernelConfig) -> Function:
    op = operation_for(config)
    lanes_per_row = config.lanes_per_row
    fragment_shape = config.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    row_view = row_viewer(config)
    load = row_loader(config)
    thread_reduce = thread_reducer(config)
    reduce = warp_reduce(op.reduction, lanes_per_row)
    finalize = op.finalize
    store = row_storer(config)

    @cuda.jit
    def kernel(params: Params) -> None:
        row, lane = udivmod(cuda.grid(1), lanes_per_row)
        view = row_view(params, row=row, part=0, thread=lane)
        values = cuda.local.array(fragment_shape, acc_dtype)

        load(params, view, values)
        thread_state = thread_reduce(values, view.options)  # For softmax, a maximum and a sum.
        row_state = reduce(thread_state, view.options)
        # The exponentials that are still in registers are relative to the thread's own maximum.
        stats = finalize(thread_state, row_state, view.options)
        store(params, view, values, stats)

    return kernel


def tile_kernel(config: KernelConfig) -> Function:
    """The warp kernel for rows that are too short or too odd for vectors, such as rows of 10.

    A block copies a *tile* of many neighbouring rows to shared memory, in 16-byte vectors that
    ignore where the rows end. A group of lanes then takes each row from there, an element at a
    time, and works on it as in `warp_kernel`. The results go to a second tile, which the block
    copies out.

        global memory:  | vector    | vector    | vector    | vector    | vector    |
        shared memory:  | row 0                       | row 1                       |
        lanes:           t0 t1 t0 t1 t0 t1 t0 t1 t0 t1 t2 t3 t2 t3 t2 t3 t2 t3 t2 t3
    """
    op = operation_for(config)
    lanes_per_row = config.lanes_per_row
    fragment_shape = config.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    load_tile = tile_loader(config)
    wait_for_copies = copy_waiter(config.capability)
    row_view = tile_row_viewer(config)
    load = row_loader(config)
    thread_reduce = thread_reducer(config)
    reduce = warp_reduce(op.reduction, lanes_per_row)
    finalize = op.finalize
    store = row_storer(config)
    store_tile = tile_storer(config)

    @cuda.jit
    def kernel(params: Params) -> None:
        first_row = cuda.blockIdx.x * params.tile_rows
        rows = assume_int32(min(params.tile_rows, params.rows - first_row))  # In this tile.
        load_tile(params, first_row, rows)
        wait_for_copies()
        cuda.syncthreads()

        group, lane = udivmod(cuda.threadIdx.x, lanes_per_row)
        values = cuda.local.array(fragment_shape, acc_dtype)
        rows_done = 0
        # Each group takes one row in each round. All threads make every round, even if no row is
        # left for them, because a shuffle needs the whole warp.
        while is_below(rows_done, rows):
            view = row_view(params, first_row, rows, row=rows_done + group, lane=lane)
            load(params, view, values)
            thread_state = thread_reduce(values, view.options)
            row_state = reduce(thread_state, view.options)
            store(params, view, values, finalize(thread_state, row_state, view.options))
            groups = udivmod(cuda.blockDim.x, lanes_per_row)[0]
            rows_done = assume_int32(rows_done + groups)

        cuda.syncthreads()
        store_tile(params, first_row, rows)

    return kernel
