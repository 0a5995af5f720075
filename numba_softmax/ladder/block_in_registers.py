"""Step 6: a block keeps one row in its registers. Rows may have up to 16384 elements.

    | warp 0: 512 elements          | warp 1: the next 512            | ...
    | t0 ... t31 | t0 ... t31 | ... | t32 ... t63 | t32 ... t63 | ... | ...
      k = 0        k = 1              k = 0         k = 1               each thread's values[k]

It takes the speed of `rows_per_warp` to longer rows: each element is still read once and written
once. The block has as many warps as the row needs, and they agree in three moves:

    shuffles in each warp  ->  one value a warp in shared memory  ->  barrier, and shuffles again

That is one barrier for each reduction, where the tree in `shared_memory` has eight.
"""

import math

import numpy as np
from numpy import float32, uint64

from numba_softmax.device import cuda  # `numba.cuda`, with the shuffles that its simulator lacks.

WARP = 32
FULL_MASK = 0xFFFFFFFF
PER_THREAD = 16  # A constant, so that the loops unroll and `values` stays in registers.
PER_WARP = WARP * PER_THREAD
MAX_WARPS = 32  # A block has at most 1024 threads.
LONGEST = MAX_WARPS * PER_WARP
# A plain 0.0 is a float64 to Numba, and would make every sum that it touches one too.
ZERO = float32(0)
NEG_INF = float32(-math.inf)


@cuda.jit(device=True, fastmath=True)
def fast_exp(value):
    """The hardware's own exponential.

    `fastmath` lets the compiler assume that no value is infinite. The kernel below pads with -inf,
    so it goes without. (The kernels of `online` and `strided` can have `fastmath`, because they
    leave the padding to device functions.) Here -inf is safe: `exp` becomes one multiply and the
    `ex2` instruction, which turns -inf into 0.
    """
    return math.exp(value)


@cuda.jit(device=True)
def warp_max(value):
    """Lanes swap with ever nearer partners. After five rounds, all 32 hold the result."""
    for distance in (16, 8, 4, 2, 1):
        value = max(value, cuda.shfl_xor_sync(FULL_MASK, value, distance))
    return value


@cuda.jit(device=True)
def warp_sum(value):
    for distance in (16, 8, 4, 2, 1):
        value += cuda.shfl_xor_sync(FULL_MASK, value, distance)
    return value


@cuda.jit(device=True)
def block_max(value):
    """Return the largest of the block's values to every thread."""
    warp, lane = cuda.threadIdx.y, cuda.threadIdx.x
    maxima = cuda.shared.array(MAX_WARPS, float32)
    value = warp_max(value)
    if lane == 0:
        maxima[warp] = value
    cuda.syncthreads()
    return warp_max(maxima[lane] if lane < cuda.blockDim.y else NEG_INF)


@cuda.jit(device=True)
def block_sum(value):
    """Return the sum of the block's values to every thread.

    It cannot reuse the shared array of `block_max`, which a slow warp may still be reading.
    """
    warp, lane = cuda.threadIdx.y, cuda.threadIdx.x
    sums = cuda.shared.array(MAX_WARPS, float32)
    value = warp_sum(value)
    if lane == 0:
        sums[warp] = value
    cuda.syncthreads()
    return warp_sum(sums[lane] if lane < cuda.blockDim.y else ZERO)


@cuda.jit
def block_in_registers(x, y):
    """A block of 32 x warps threads takes a row: load, reduce, reduce, store."""
    # uint64 skips Numba's check for negative indices.
    row = uint64(cuda.blockIdx.x)
    first = cuda.threadIdx.y * PER_WARP + cuda.threadIdx.x
    length = x.shape[1]
    values = cuda.local.array(PER_THREAD, float32)

    for k in range(PER_THREAD):  # No load waits for another, so all are in flight together.
        i = first + k * WARP
        values[k] = x[row, uint64(i)] if i < length else NEG_INF

    # Starting from -inf is safe, because only the whole row's maximum is ever subtracted. `online`
    # subtracts the maximum of a part, which may be all -inf, so it starts from a finite number.
    row_max = NEG_INF
    for k in range(PER_THREAD):
        row_max = max(row_max, values[k])
    row_max = block_max(row_max)

    row_sum = ZERO
    for k in range(PER_THREAD):
        values[k] = fast_exp(values[k] - row_max)
        row_sum += values[k]
    inverse_sum = float32(1) / block_sum(row_sum)

    for k in range(PER_THREAD):
        i = first + k * WARP
        if i < length:
            y[row, uint64(i)] = values[k] * inverse_sum


# A transposed or sliced array needs more registers for its addresses, and a launch fails if a block
# needs more than an SM's 65536. `launch_bounds` makes the compiler stay within that. Contiguous
# arrays fit anyway, so they use the kernel above, which the compiler optimises with no such limit.
for_any_layout = cuda.jit(launch_bounds=MAX_WARPS * WARP)(block_in_registers.py_func)


def launch(x, y, stream=0):
    rows, length = x.shape
    if length > LONGEST:
        raise ValueError(
            f"x has rows of {length}, but block_in_registers holds at most {LONGEST} in registers"
        )
    is_contiguous = x.flags["C_CONTIGUOUS"] and y.flags["C_CONTIGUOUS"]
    kernel = block_in_registers if is_contiguous else for_any_layout
    kernel[rows, (WARP, math.ceil(length / PER_WARP)), stream](x, y)


def softmax(x, axis=-1):
    """Return the softmax of a float32 matrix. A NumPy array gives one, and a GPU array Numba's."""
    on_gpu = cuda.to_device(x)  # An array that is there already is not copied.
    if on_gpu.ndim != 2 or on_gpu.dtype != float32:
        raise ValueError(f"x must be a matrix of float32; got {on_gpu.shape} of {on_gpu.dtype}")
    if axis not in (0, 1, -1, -2):
        raise ValueError(f"axis must be 0, 1, -1 or -2 for a matrix; got {axis!r}")
    y = cuda.device_array(on_gpu.shape, float32, stream=on_gpu.stream)
    if y.size and axis % 2 == 1:
        launch(on_gpu, y, on_gpu.stream)
    elif y.size:  # The columns of a matrix are the rows of its transpose.
        launch(transposed(on_gpu), transposed(y), on_gpu.stream)
    return y.copy_to_host() if isinstance(x, np.ndarray) else y


def transposed(a):
    """Return a view with the axes swapped. On a GPU, Numba's own `a.T` makes a copy."""
    if not hasattr(a, "gpu_data"):  # The simulator's array.
        return a.T
    return cuda.devicearray.DeviceNDArray(
        a.shape[::-1], a.strides[::-1], a.dtype, a.stream, a.gpu_data
    )
