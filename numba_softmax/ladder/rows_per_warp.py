"""Step 5: a warp keeps four rows in its registers. Rows may have up to 512 elements.

             | k = 0         | k = 1         | ...
    row r    | t0 t1 ... t31 | t0 t1 ... t31 | ...          each lane's values[r, k]

It is faster than `warps_per_block`, which loads each element three times and takes its exponential
twice. Here both happen once. And a warp starts the loads of all four rows before it needs the
first, so it waits for memory once.
"""

import math

import numpy as np
from numpy import float32

from numba_softmax.device import cuda  # `numba.cuda`, with the shuffles that its simulator lacks.

WARP = 32
FULL_MASK = 0xFFFFFFFF
WARPS = 4  # In a block.
ROWS_PER_WARP = 4
LONGEST = 512  # A lane then holds 64 elements, a register each.
# A plain 0.0 is a float64 to Numba, and would make every sum that it touches one too.
ZERO = float32(0)
NEG_INF = float32(-math.inf)
KERNELS: dict[int, object] = {}  # By `per_lane`, so that each is compiled once.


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


def rows_per_warp(per_lane):
    """Return the kernel whose lanes each hold `per_lane` elements of a row.

    That must be a constant: an array stays in registers only if its loops can be unrolled.
    """
    if per_lane in KERNELS:
        return KERNELS[per_lane]

    @cuda.jit(device=True)
    def load(x, row, values):
        row = min(row, x.shape[0] - 1)  # Past the last row, read that again and store nothing.
        for k in range(per_lane):
            i = cuda.threadIdx.x + k * WARP
            values[k] = x[row, i] if i < x.shape[1] else NEG_INF

    @cuda.jit(device=True)
    def reduce_and_store(y, row, values):
        row_max = NEG_INF
        row_sum = ZERO
        for k in range(per_lane):
            row_max = max(row_max, values[k])
        row_max = warp_max(row_max)
        for k in range(per_lane):
            values[k] = math.exp(values[k] - row_max)
            row_sum += values[k]
        inverse_sum = float32(1) / warp_sum(row_sum)
        for k in range(per_lane):
            i = cuda.threadIdx.x + k * WARP
            if row < y.shape[0] and i < y.shape[1]:
                y[row, i] = values[k] * inverse_sum

    @cuda.jit
    def kernel(x, y):
        """A warp reads four rows once, into registers, with all their loads in flight together."""
        first = (cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y) * ROWS_PER_WARP
        values = cuda.local.array((ROWS_PER_WARP, per_lane), float32)
        for r in range(ROWS_PER_WARP):
            load(x, first + r, values[r])
        # As a loop, these are too long for the compiler to unroll.
        reduce_and_store(y, first, values[0])
        reduce_and_store(y, first + 1, values[1])
        reduce_and_store(y, first + 2, values[2])
        reduce_and_store(y, first + 3, values[3])

    KERNELS[per_lane] = kernel
    return kernel


def launch(x, y, stream=0):
    rows, length = x.shape
    if length > LONGEST:
        raise ValueError(
            f"x has rows of {length}, but rows_per_warp holds at most {LONGEST} in registers"
        )
    kernel = rows_per_warp(math.ceil(length / WARP))
    kernel[math.ceil(rows / (WARPS * ROWS_PER_WARP)), (WARP, WARPS), stream](x, y)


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
