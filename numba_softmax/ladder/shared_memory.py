"""Step 2: a block for each row, whose threads agree through shared memory.

    row b   t0 t1 t2 ... t127 t0 t1 t2 ... t127 ...         block b

It is faster than `thread_per_row` because neighbouring threads read neighbouring elements. Such a
load is *coalesced*: a warp uses every byte of the four sectors that it touches.

The price is that 128 threads must agree on one maximum and one sum. Each puts its own in shared
memory, and they fold those in half until one is left, with a barrier before each round:

    3 1 4 1 5 9 2 6   ->   5 9 4 6   ->   5 9   ->   9
"""

import math

import numpy as np
from numpy import float32

from numba_softmax.device import cuda  # `numba.cuda`, with the shuffles that its simulator lacks.

BLOCK = 128  # Threads.
# A plain 0.0 is a float64 to Numba, and would make every sum that it touches one too.
ZERO = float32(0)
NEG_INF = float32(-math.inf)


@cuda.jit
def shared_memory(x, y):
    """A block takes a row, so neighbouring threads read neighbouring elements."""
    row = cuda.blockIdx.x
    thread = cuda.threadIdx.x
    length = x.shape[1]
    maxima = cuda.shared.array(BLOCK, float32)
    sums = cuda.shared.array(BLOCK, float32)

    row_max = NEG_INF
    for i in range(thread, length, BLOCK):
        row_max = max(row_max, x[row, i])
    maxima[thread] = row_max
    for half in (64, 32, 16, 8, 4, 2, 1):  # A tree: each round folds one half onto the other.
        cuda.syncthreads()
        if thread < half:
            maxima[thread] = max(maxima[thread], maxima[thread + half])
    cuda.syncthreads()

    row_sum = ZERO
    for i in range(thread, length, BLOCK):
        row_sum += math.exp(x[row, i] - maxima[0])
    sums[thread] = row_sum
    for half in (64, 32, 16, 8, 4, 2, 1):
        cuda.syncthreads()
        if thread < half:
            sums[thread] += sums[thread + half]
    cuda.syncthreads()

    for i in range(thread, length, BLOCK):
        y[row, i] = math.exp(x[row, i] - maxima[0]) / sums[0]


def launch(x, y, stream=0):
    shared_memory[len(x), BLOCK, stream](x, y)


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
