"""Step 1: a thread for each row. It is the loop that one would write for a CPU.

    row 0   t0 t0 t0 t0 t0 t0 ...
    row 1   t1 t1 t1 t1 t1 t1 ...
    row 2   t2 t2 t2 t2 t2 t2 ...

A thread goes along its row three times: for the maximum, for the sum of `exp(x - maximum)`, and to
write the results. Subtracting the maximum changes no result, and keeps `exp` from overflowing.

It is slow because the 32 threads of a warp load together, and memory is served in sectors of 32
bytes. Each thread is in a different row, so a load touches 32 sectors to use 4 bytes of each.
"""

import math

import numpy as np
from numpy import float32

from numba_softmax.device import cuda  # `numba.cuda`, with the shuffles that its simulator lacks.

BLOCK = 128  # Threads.
MAX_BLOCKS = 1024
# A plain 0.0 is a float64 to Numba, and would make every sum that it touches one too.
ZERO = float32(0)
NEG_INF = float32(-math.inf)


@cuda.jit
def thread_per_row(x, y):
    """Each thread takes whole rows, a grid's width apart."""
    rows, length = x.shape
    for row in range(cuda.grid(1), rows, cuda.gridsize(1)):
        row_max = NEG_INF
        row_sum = ZERO
        for i in range(length):
            row_max = max(row_max, x[row, i])
        for i in range(length):
            row_sum += math.exp(x[row, i] - row_max)
        for i in range(length):
            y[row, i] = math.exp(x[row, i] - row_max) / row_sum


def launch(x, y, stream=0):
    blocks = min(math.ceil(len(x) / BLOCK), MAX_BLOCKS)
    thread_per_row[blocks, BLOCK, stream](x, y)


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
