"""A block for each row. The row stays in the block's registers, or in its shared memory.

Block `b` takes row `b`. Each of its warps takes one contiguous stretch of the row, and the warp's
lanes take the 16-byte vectors of that stretch in turn:

    | warp 0: t0 .. t31 t0 .. t31 | warp 1: t32 .. t63 t32 .. t63 | ...

Each element is read once and written once. The warps combine their states through shared memory.

A plan that says that a row "stays in the registers" runs `block_kernel`, whose block is as large as
the row needs. One that says "stays in the shared memory" runs `staged_block_kernel`.
"""

from ..._operations.interface import Function
from ..._plan.config import KernelConfig, Params
from ..._support.dtypes import DTYPES
from ..arch import cuda
from ..io.load import row_loader
from ..io.store import row_storer
from ..io.view import row_viewer
from ..operation import operation_for
from ..reduce.block import block_reduce
from ..reduce.buffer import shared_buffers
from ..reduce.thread import thread_reducer
from ..storage import in_shared_memory


def block_kernel(config: KernelConfig) -> Function:
    op = operation_for(config)
    fragment_shape = config.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    row_view = row_viewer(config)
    load = row_loader(config)
    thread_reduce = thread_reducer(config)
    reduce = block_reduce(op.reduction)
    finalize = op.finalize
    store = row_storer(config)

    @cuda.jit
    def kernel(params: Params) -> None:
        view = row_view(params, row=cuda.blockIdx.x, part=0, thread=cuda.threadIdx.x)
        values = cuda.local.array(fragment_shape, acc_dtype)

        load(params, view, values)
        thread_state = thread_reduce(values, view.options)
        row_state = reduce(thread_state, view.options, shared_buffers(params), call_index=0)
        stats = finalize(thread_state, row_state, view.options)
        store(params, view, values, stats)

    return kernel


def staged_block_kernel(config: KernelConfig) -> Function:
    """The block kernel for a row that is too long for registers, mostly on GPUs with no clusters.

    Each thread takes several fragments. It *stages* them: it copies them to shared memory, and
    brings them from there into `values` one at a time, first to reduce them and later to compute
    their results.
    """
    fragment_shape = config.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    row_view = row_viewer(config)
    load_and_reduce, finalize_and_store = in_shared_memory(config)
    reduce = block_reduce(operation_for(config).reduction)

    @cuda.jit
    def kernel(params: Params) -> None:
        view = row_view(params, row=cuda.blockIdx.x, part=0, thread=cuda.threadIdx.x)
        values = cuda.local.array(fragment_shape, acc_dtype)

        thread_state = load_and_reduce(params, view, values)
        row_state = reduce(thread_state, view.options, shared_buffers(params), call_index=0)
        finalize_and_store(params, view, values, thread_state, row_state)

    return kernel
