"""A thread block cluster for each row, from compute capability 9.0.

Block `(b, p)` takes part `p` of row `b`, and lays it out over its threads as in `block.py`:

    row b:  | block (b, 0) | block (b, 1) | ... up to 16 blocks

Together the blocks have the registers and shared memory to keep a whole vocabulary on the chip,
and they combine their states through each other's shared memory.
"""

from ..._operations.interface import Function
from ..._plan.config import KernelConfig, Params
from ..._support.dtypes import DTYPES
from ..arch import cuda
from ..io.view import row_viewer
from ..operation import operation_for
from ..reduce.buffer import shared_buffers
from ..reduce.cluster import cluster_prologue, cluster_reduce
from ..storage import row_storage


def cluster_kernel(config: KernelConfig) -> Function:
    fragment_shape = config.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    row_view = row_viewer(config)
    load_and_reduce, finalize_and_store = row_storage(config)
    reduce = cluster_reduce(operation_for(config).reduction)

    @cuda.jit
    def kernel(params: Params) -> None:
        cluster_prologue()
        view = row_view(params, row=cuda.blockIdx.x, part=cuda.blockIdx.y, thread=cuda.threadIdx.x)
        values = cuda.local.array(fragment_shape, acc_dtype)

        thread_state = load_and_reduce(params, view, values)
        row_state = reduce(thread_state, view.options, shared_buffers(params), call_index=0)
        finalize_and_store(params, view, values, thread_state, row_state)

    return kernel
