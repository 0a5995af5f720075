"""Device functions for your own `numba.cuda.jit` kernels. They run in Numba's simulator too.

`cuda` is `numba.cuda`. In the simulator it gains the four shuffles, `ballot_sync`, `any_sync`,
`all_sync` and `syncwarp`, and its `jit` accepts `launch_bounds` and `max_registers`.
`compile_for` compiles a kernel with no GPU, to find its typing errors.

    from numba_softmax import device
    from numba_softmax.device import cuda

    @cuda.jit
    def softmax_of_rows(x):  # For 32 x n elements, launched as softmax_of_rows[len(x), 32](x).
        device.warp_softmax(x[cuda.blockIdx.x, cuda.threadIdx.x :: 32])

`values` is the calling thread's 1-D array of float32 or float64, padded with `-inf`, and the row is
the `values` of all the threads that hold it. `value` is one float or integer of 32 or 64 bits. A
`warp_` function takes all the lanes of the caller's warp, and a `block_` function all the threads
of its block. All those threads must make the call, and may do so any number of times. The block may
have any shape and size, though a multiple of 32 threads is the fastest.
"""

from ._cuda.presence import require_numba_cuda

require_numba_cuda(__name__)

from ._cuda.arch import users_cuda as cuda  # noqa: E402
from ._cuda.for_users import all_reduce_function, device_function  # noqa: E402
from ._inspect.users_kernel import compile_for  # noqa: E402
from ._operations.interface import Function  # noqa: E402

__all__ = [
    "block_logsumexp",
    "block_max",
    "block_softmax",
    "block_sum",
    "compile_for",
    "cuda",
    "logsumexp",
    "softmax",
    "warp_logsumexp",
    "warp_max",
    "warp_softmax",
    "warp_sum",
]


def _named(name: str, function: Function, summary: str, example: str) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__module__ = __name__
    function.__doc__ = f"{summary}\n\nIn a kernel::\n\n    {example}\n"
    return function


softmax = _named(
    "softmax",
    device_function("softmax", "thread"),
    "Replace one thread's `values` with their softmax.",
    "device.softmax(x[cuda.grid(1)])",
)
logsumexp = _named(
    "logsumexp",
    device_function("logsumexp", "thread"),
    "Return the logsumexp of one thread's `values`.",
    "y[cuda.grid(1)] = device.logsumexp(x[cuda.grid(1)])",
)
warp_softmax = _named(
    "warp_softmax",
    device_function("softmax", "warp"),
    "Replace each lane's `values` with their softmax over the whole warp.",
    "device.warp_softmax(x[row, cuda.laneid :: 32])",
)
warp_logsumexp = _named(
    "warp_logsumexp",
    device_function("logsumexp", "warp"),
    "Return the logsumexp of a warp's `values` to every lane.",
    "y[row] = device.warp_logsumexp(x[row, cuda.laneid :: 32])",
)
block_softmax = _named(
    "block_softmax",
    device_function("softmax", "block"),
    "Replace each thread's `values` with their softmax over the whole block.",
    "device.block_softmax(x[row, cuda.threadIdx.x :: cuda.blockDim.x])",
)
block_logsumexp = _named(
    "block_logsumexp",
    device_function("logsumexp", "block"),
    "Return the logsumexp of a block's `values` to every thread.",
    "y[row] = device.block_logsumexp(x[row, cuda.threadIdx.x :: cuda.blockDim.x])",
)
warp_max = _named(
    "warp_max",
    all_reduce_function("max", "warp"),
    "Return a warp's largest `value` to every lane. NaN is skipped.",
    "y[row] = device.warp_max(x[row, cuda.laneid])",
)
warp_sum = _named(
    "warp_sum",
    all_reduce_function("sum", "warp"),
    "Return the sum of a warp's `value`s to every lane.",
    "y[row] = device.warp_sum(x[row, cuda.laneid])",
)
block_max = _named(
    "block_max",
    all_reduce_function("max", "block"),
    "Return a block's largest `value` to every thread. NaN is skipped.",
    "y[row] = device.block_max(x[row, cuda.threadIdx.x])",
)
block_sum = _named(
    "block_sum",
    all_reduce_function("sum", "block"),
    "Return the sum of a block's `value`s to every thread.",
    "y[row] = device.block_sum(x[row, cuda.threadIdx.x])",
)
