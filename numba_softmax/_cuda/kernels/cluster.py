"""A thread block cluster for each row. Clusters need compute capability 9.0 or later.

The row is cut into equal *parts*. Block `(b, p)` takes part `p` of row `b`, and lays it out over
its threads as in `block.py`:

    row b:  | block (b, 0) | block (b, 1) | ... up to 16 blocks

Together the blocks have enough registers and shared memory to keep a language model's whole
vocabulary on the chip. They combine their states through each other's shared memory.

The plan says whether a part stays in registers, stays in shared memory, or is partly or wholly read
twice. `row_storage` returns the code for that choice, so this one kernel serves them all.
"""

from ..._operations.interface import Function
from ..._plan.config import KernelConfig, Params
from ..._support.dtypes import DTYPES
from ..arch import cuda
from ..io.view import row_viewer
from ..operation import operation_for
from ..reduce.buffer import shared_buffers
from ..reduce.cluster import cluster_reduce, set_up_cluster
from ..storage import row_storage


def cluster_kernel(config: KernelConfig) -> Function:
    fragment_shape = config.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    row_view = row_viewer(config)
    load_and_reduce, finalize_and_store = row_storage(config)
    reduce = cluster_reduce(operation_for(config).reduction)

    @cuda.jit
    def kernel(params: Params) -> None:
        view = row_view(params, row=cuda.blockIdx.x, part=cuda.blockIdx.y, thread=cuda.threadIdx.x)
        values = cuda.local.array(fragment_shape, acc_dtype)

        thread_state = load_and_reduce(params, view, values)
        set_up_cluster()  # Sets up the mbarriers that `reduce` waits on.
        row_state = reduce(thread_state, view.options, shared_buffers(params), call_index=0)
        finalize_and_store(params, view, values, thread_state, row_state)

    return kernel
