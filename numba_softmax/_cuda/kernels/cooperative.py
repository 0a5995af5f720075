"""Blocks all over the GPU for each of a few very long rows.

The row is cut into equal *parts*. Block `(b, p)` takes part `p` of row `b`, and lays it out over
its threads as in `block.py`:

    row b:  | block (b, 0) | block (b, 1) | ... up to hundreds of blocks

The blocks combine their states through global memory, so each has to wait until the others have
written theirs. The plan says which of two ways it takes:

- "at a grid-wide sync": one cooperative launch, in which the blocks wait inside `reduce`. Meanwhile
  they can keep the row, or much of it, in their registers or shared memory.
- "between launches": the kernel is compiled twice, with `config.which_launch` as "first" and as
  "second". The first launch does all that comes before the wait, and the second all that comes
  after it. Nothing stays on the chip between them, so the second reads the row again if it has
  a result to store for each element.
"""

from ..._operations.interface import Function
from ..._plan.config import KernelConfig, Params
from ..._support.dtypes import DTYPES
from ..arch import cuda
from ..io.view import row_viewer
from ..operation import operation_for
from ..reduce.grid import grid_reduce
from ..storage import row_storage


def cooperative_kernel(config: KernelConfig) -> Function:
    fragment_shape = config.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    row_view = row_viewer(config)
    load_and_reduce, finalize_and_store = row_storage(config)
    reduce = grid_reduce(operation_for(config).reduction, config.which_launch)

    @cuda.jit
    def kernel(params: Params) -> None:
        view = row_view(params, row=cuda.blockIdx.x, part=cuda.blockIdx.y, thread=cuda.threadIdx.x)
        values = cuda.local.array(fragment_shape, acc_dtype)

        thread_state = load_and_reduce(params, view, values)
        row_state = reduce(thread_state, view.options, params)
        finalize_and_store(params, view, values, thread_state, row_state)

    return kernel
