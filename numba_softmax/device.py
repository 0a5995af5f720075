"""Softmax and reductions to call inside your own `numba.cuda.jit` kernels.

They do the arithmetic and the exchange between threads, and leave the loads and stores to you. They
work on a GPU and in Numba's simulator, and importing this module needs a CUDA extra or the
simulator. In this kernel, each warp normalises one row in place::

    from numba_softmax import device
    from numba_softmax.device import cuda

    @cuda.jit
    def softmax_of_rows(x):
        device.warp_softmax(x[cuda.blockIdx.x, cuda.threadIdx.x :: 32])

    softmax_of_rows[len(x), 32](x)

Choose a function by which threads hold the row: one thread, a warp (`warp_`) or a block (`block_`).

`cuda` is `numba.cuda`, with shuffles and votes added in the simulator. `compile_for` compiles a
kernel with no GPU, to find its typing errors.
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


# The parts of the docstrings that several functions share.
_VALUES = """\
values : 1-D array of float32 or float64
    The elements of the row that the calling thread holds. Pad it with `-inf` where the row has
    none left. If it is a `cuda.local.array`, it stays in registers."""
_VALUE = """\
value : float or int
    The calling thread's number: a float or a signed integer, of 32 or 64 bits."""
_ONE_THREAD = "The calling thread holds the whole row, and no other thread takes part."
_WARP = """\
All the lanes of the warp must make the call together. They may make any number of calls.

As in CUDA, a warp is 32 consecutive threads of a block, counted along x, then y, then z. If a
block's last warp has fewer, the call works over the lanes that it has."""
_BLOCK = """\
All the threads of the block must make the call together. They may make any number of calls.

The block may have one, two or three axes and any number of threads, though a multiple of 32 is the
fastest. The call uses two barriers, and at most 512 bytes of static shared memory."""
_DOCSTRING = """{summary}

{threads}

Parameters
----------
{parameter}

Examples
--------
In a kernel::

    {example}
"""


def _named(name: str, function: Function, **parts: str) -> Function:
    """Give a generated device function its public name, and a docstring made of `parts`."""
    function.__name__ = function.__qualname__ = name
    function.__module__ = __name__
    function.__doc__ = _DOCSTRING.format(**parts)
    return function


softmax = _named(
    "softmax",
    device_function("softmax", "thread"),
    summary="Replace the calling thread's `values` with their softmax, in place.",
    threads=_ONE_THREAD,
    parameter=_VALUES,
    example="device.softmax(x[cuda.grid(1)])",
)
logsumexp = _named(
    "logsumexp",
    device_function("logsumexp", "thread"),
    summary="Return the logsumexp of the calling thread's `values`.",
    threads=_ONE_THREAD,
    parameter=_VALUES,
    example="y[cuda.grid(1)] = device.logsumexp(x[cuda.grid(1)])",
)
warp_softmax = _named(
    "warp_softmax",
    device_function("softmax", "warp"),
    summary="Replace each lane's `values` with their softmax over the whole warp, in place.",
    threads=_WARP,
    parameter=_VALUES,
    example="device.warp_softmax(x[row, cuda.laneid :: 32])",
)
warp_logsumexp = _named(
    "warp_logsumexp",
    device_function("logsumexp", "warp"),
    summary="Return the logsumexp of all the lanes' `values`. Every lane gets the result.",
    threads=_WARP,
    parameter=_VALUES,
    example="y[row] = device.warp_logsumexp(x[row, cuda.laneid :: 32])",
)
block_softmax = _named(
    "block_softmax",
    device_function("softmax", "block"),
    summary="Replace each thread's `values` with their softmax over the whole block, in place.",
    threads=_BLOCK,
    parameter=_VALUES,
    example="device.block_softmax(x[row, cuda.threadIdx.x :: cuda.blockDim.x])",
)
block_logsumexp = _named(
    "block_logsumexp",
    device_function("logsumexp", "block"),
    summary="Return the logsumexp of all the threads' `values`. Every thread gets the result.",
    threads=_BLOCK,
    parameter=_VALUES,
    example="y[row] = device.block_logsumexp(x[row, cuda.threadIdx.x :: cuda.blockDim.x])",
)
warp_max = _named(
    "warp_max",
    all_reduce_function("max", "warp"),
    summary="Return the largest `value` in the warp, skipping NaN. Every lane gets the result.",
    threads=_WARP,
    parameter=_VALUE,
    example="y[row] = device.warp_max(x[row, cuda.laneid])",
)
warp_sum = _named(
    "warp_sum",
    all_reduce_function("sum", "warp"),
    summary="Return the sum of `value` over the warp. Every lane gets the result.",
    threads=_WARP,
    parameter=_VALUE,
    example="y[row] = device.warp_sum(x[row, cuda.laneid])",
)
block_max = _named(
    "block_max",
    all_reduce_function("max", "block"),
    summary="Return the largest `value` in the block, skipping NaN. Every thread gets the result.",
    threads=_BLOCK,
    parameter=_VALUE,
    example="y[row] = device.block_max(x[row, cuda.threadIdx.x])",
)
block_sum = _named(
    "block_sum",
    all_reduce_function("sum", "block"),
    summary="Return the sum of `value` over the block. Every thread gets the result.",
    threads=_BLOCK,
    parameter=_VALUE,
    example="y[row] = device.block_sum(x[row, cuda.threadIdx.x])",
)
