"""Device functions for your own `numba.cuda.jit` kernels. They run in Numba's simulator too.

Each takes `values`, the calling thread's 1-D array of float32 or float64, padded with `-inf`. The
row is the `values` of all the threads that hold it, and they must all make the call.

| Who holds the row | In place | Returns it to every thread |
|---|---|---|
| one thread | `softmax(values)` | `logsumexp(values)` |
| a whole warp | `warp_softmax(values)` | `warp_logsumexp(values)` |
| a 1-D block of whole warps | `block_softmax(values)` | `block_logsumexp(values)` |

They may be called any number of times in a kernel.
"""

from ._cuda.presence import require_numba_cuda

require_numba_cuda(__name__)

from ._cuda.for_users import device_function  # noqa: E402

__all__ = [
    "block_logsumexp",
    "block_softmax",
    "logsumexp",
    "softmax",
    "warp_logsumexp",
    "warp_softmax",
]

softmax = device_function("softmax", "thread")
logsumexp = device_function("logsumexp", "thread")
warp_softmax = device_function("softmax", "warp")
warp_logsumexp = device_function("logsumexp", "warp")
block_softmax = device_function("softmax", "block")
block_logsumexp = device_function("logsumexp", "block")
