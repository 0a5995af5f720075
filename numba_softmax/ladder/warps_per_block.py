"""Step 4: still a warp for each row, but four warps in a block.

    row 4b       t0 t1 ... t31 t0 t1 ...      threadIdx.y = 0  |
    row 4b + 1   t0 t1 ... t31 t0 t1 ...      threadIdx.y = 1  |  block b
    row 4b + 2   t0 t1 ... t31 t0 t1 ...      threadIdx.y = 2  |
    row 4b + 3   t0 t1 ... t31 t0 t1 ...      threadIdx.y = 3  |

It adds occupancy to `warp_shuffle`. An SM of the H100 has room for 64 warps but only 32 blocks, so
blocks of one warp leave it half empty. More warps help a kernel that is waiting for memory. They do
not help one that is busy with instructions, as this one is on an H100: the next step mends that.
"""

import math

import numpy as np
from numpy import float32

from numba_softmax.device import cuda  # `numba.cuda`, with the shuffles that its simulator lacks.

WARP = 32
FULL_MASK = 0xFFFFFFFF
WARPS = 4  # In a block.
# A plain 0.0 is a float64 to Numba, and would make every sum that it touches one too.
ZERO = float32(0)
NEG_INF = float32(-math.inf)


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
def row_by_warp(x, y, row):
    lane = cuda.threadIdx.x
    length = x.shape[1]
    row_max = NEG_INF
    row_sum = ZERO
    for i in range(lane, length, WARP):
        row_max = max(row_max, x[row, i])
    row_max = warp_max(row_max)
    for i in range(lane, length, WARP):
        row_sum += math.exp(x[row, i] - row_max)
    row_sum = warp_sum(row_sum)
    for i in range(lane, length, WARP):
        y[row, i] = math.exp(x[row, i] - row_max) / row_sum


@cuda.jit
def warps_per_block(x, y):
    """A block of 32 x 4 threads takes four rows, so there are fewer blocks to start."""
    row = cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y
    if row < x.shape[0]:  # A warp leaves whole or not at all, as its shuffles need.
        row_by_warp(x, y, row)


def launch(x, y, stream=0):
    warps_per_block[math.ceil(len(x) / WARPS), (WARP, WARPS), stream](x, y)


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
