"""Five softmax kernels over the rows of a float32 matrix. Each adds one idea to the one before.

To change one, copy this file. Its kernels run as they are, on a GPU and in the simulator.
"""

import math
from functools import cache
from typing import Any

from numpy import float32

from numba_softmax.device import cuda  # `numba.cuda`, with the shuffles that its simulator lacks.

Matrix = Any  # A Numba array of float32.
WARP = 32
FULL_MASK = 0xFFFFFFFF
BLOCK = 128  # Threads.
ROWS_PER_WARP = 4
# A plain 0.0 is a float64 to Numba, and would make every sum that it touches one too.
ZERO = float32(0)
NEG_INF = float32(-math.inf)


@cuda.jit
def thread_per_row(x: Matrix, y: Matrix) -> None:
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


@cuda.jit
def shared_memory(x: Matrix, y: Matrix) -> None:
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


@cuda.jit(device=True)
def warp_max(value: float32) -> float32:
    """Lanes swap with ever nearer partners. After five rounds, all 32 hold the result."""
    for distance in (16, 8, 4, 2, 1):
        value = max(value, cuda.shfl_xor_sync(FULL_MASK, value, distance))
    return value


@cuda.jit(device=True)
def warp_sum(value: float32) -> float32:
    for distance in (16, 8, 4, 2, 1):
        value += cuda.shfl_xor_sync(FULL_MASK, value, distance)
    return value


@cuda.jit(device=True)
def row_by_warp(x: Matrix, y: Matrix, row: int) -> None:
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
def warp_shuffle(x: Matrix, y: Matrix) -> None:
    """A block of one warp takes a row. Its lanes reduce it with shuffles, and no barrier."""
    row_by_warp(x, y, cuda.blockIdx.x)


@cuda.jit
def warps_per_block(x: Matrix, y: Matrix) -> None:
    """A block of 32 x 4 threads takes four rows, so there are fewer blocks to start."""
    row = cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y
    if row < x.shape[0]:  # A warp leaves whole or not at all, as its shuffles need.
        row_by_warp(x, y, row)


@cache
def rows_per_warp(per_lane: int) -> Any:
    """Return the kernel whose lanes each hold `per_lane` elements of a row.

    That must be a constant: an array stays in registers only if its loops can be unrolled.
    """

    @cuda.jit(device=True)
    def load(x: Matrix, row: int, values: Any) -> None:
        for k in range(per_lane):
            i = cuda.threadIdx.x + k * WARP
            values[k] = x[row, i] if row < x.shape[0] and i < x.shape[1] else NEG_INF

    @cuda.jit(device=True)
    def reduce_and_store(y: Matrix, row: int, values: Any) -> None:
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
    def kernel(x: Matrix, y: Matrix) -> None:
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

    return kernel
