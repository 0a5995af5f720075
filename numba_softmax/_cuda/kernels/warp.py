"""A warp, or a part of one, for each row. The row stays in registers.

A row gets 1, 2, 4, 8, 16 or 32 neighbouring lanes, so a warp takes several short rows at once. The
lanes take the row's 16-byte vectors in turn. With 4 lanes for each row:

    row 0:  t0 t1 t2 t3 t0 t1 t2 t3        each is one vector
    row 1:  t4 t5 t6 t7 t4 t5 t6 t7

Each element is read once and written once, and the lanes need only shuffles to reduce the row.
"""

from ..._operations.interface import Function
from ..._plan.config import KernelConfig, Params
from ..._support.dtypes import DTYPES
from ..arch import cuda, udivmod
from ..io.load import row_loader
from ..io.store import row_storer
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
