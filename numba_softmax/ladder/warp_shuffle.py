"""Step 3: a warp for each row, whose lanes agree by shuffles.

    row b   t0 t1 t2 ... t31 t0 t1 t2 ... t31 ...           block b, of one warp

It is faster than `shared_memory` because the lanes of a warp can read each other's registers. Ten
shuffles replace the shared memory and its 16 barriers. In each round, a lane swaps values with the
lane whose number is its own XOR a distance. The maximum over eight lanes:

    lane          0 1 2 3 4 5 6 7
    at first      3 1 4 1 5 9 2 6
    distance 4    5 9 4 6 5 9 4 6
    distance 2    5 9 5 9 5 9 5 9
    distance 1    9 9 9 9 9 9 9 9
"""

import math

import numpy as np
from numpy import float32

from numba_softmax.device import cuda  # `numba.cuda`, with the shuffles that its simulator lacks.

WARP = 32
FULL_MASK = 0xFFFFFFFF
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
def warp_shuffle(x, y):
    """A block of one warp takes a row. Its lanes reduce it with shuffles, and no barrier."""
    row_by_warp(x, y, cuda.blockIdx.x)


def launch(x, y, stream=0):
    warp_shuffle[len(x), WARP, stream](x, y)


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
