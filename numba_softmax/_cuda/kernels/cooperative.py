"""Blocks all over the GPU for each of a few very long rows.

Block `(b, p)` takes part `p` of row `b`, and lays it out over its threads as in `block.py`:

    row b:  | block (b, 0) | block (b, 1) | ... up to hundreds of blocks

The blocks combine their states through global memory. If they can keep much of the row on the
chip, this is one cooperative launch with a grid-wide sync in the middle. Otherwise the kernel is
compiled twice, as the halves before and after that sync, and those are launched in turn.
"""

from ..._operations.interface import Function
from ..._plan.config import KernelConfig, Params
from ..._support.dtypes import DTYPES
from ..arch import cuda
from ..io.view import row_viewer
from ..operation import operation_for
from ..reduce.block import block_reduce
from ..reduce.grid import grid_reduce
from ..storage import row_storage


def cooperative_kernel(config: KernelConfig) -> Function:
    reduction = operation_for(config).reduction
    fragment_shape = config.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    row_view = row_viewer(config)
    load_and_reduce, finalize_and_store = row_storage(config)
    reduce = grid_reduce(reduction, block_reduce(reduction), config.which_launch)

    @cuda.jit
    def kernel(params: Params) -> None:
        view = row_view(params, row=cuda.blockIdx.x, part=cuda.blockIdx.y, thread=cuda.threadIdx.x)
        values = cuda.local.array(fragment_shape, acc_dtype)

        thread_state = load_and_reduce(params, view, values)
        row_state = reduce(thread_state, view.options, params)
        finalize_and_store(params, view, values, thread_state, row_state)

    return kernel
