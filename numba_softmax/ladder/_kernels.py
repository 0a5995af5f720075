"""Five softmax kernels over the rows of a float32 matrix. Each adds one idea to the one before.

To copy one out and change it, import `cuda` from `numba`; they need nothing else of ours.
"""

import math
from functools import cache
from typing import Any

from numpy import float32

from .._cuda.target import cuda  # `numba.cuda`, with the shuffle that its simulator lacks.

Matrix = Any
WARP, ALL_LANES = 32, 0xFFFFFFFF
BLOCK = 128  # Threads.
ROWS_PER_WARP = 4
# A plain 0.0 is a float64 to Numba, and would make every sum that it touches one too.
ZERO, BOTTOM = float32(0), float32(-math.inf)


@cuda.jit
def thread_per_row(x: Matrix, y: Matrix) -> None:
    """Each thread takes whole rows, a grid's width apart."""
    rows, length = x.shape
    for row in range(cuda.grid(1), rows, cuda.gridsize(1)):
        peak, total = BOTTOM, ZERO
        for i in range(length):
            peak = max(peak, x[row, i])
        for i in range(length):
            total += math.exp(x[row, i] - peak)
        for i in range(length):
            y[row, i] = math.exp(x[row, i] - peak) / total


@cuda.jit
def shared_memory(x: Matrix, y: Matrix) -> None:
    """A block takes a row, so neighbouring threads read neighbouring elements."""
    row, thread, length = cuda.blockIdx.x, cuda.threadIdx.x, x.shape[1]
    peaks = cuda.shared.array(BLOCK, float32)
    totals = cuda.shared.array(BLOCK, float32)

    peak = BOTTOM
    for i in range(thread, length, BLOCK):
        peak = max(peak, x[row, i])
    peaks[thread] = peak
    for half in (64, 32, 16, 8, 4, 2, 1):  # A tree: each round folds one half onto the other.
        cuda.syncthreads()
        if thread < half:
            peaks[thread] = max(peaks[thread], peaks[thread + half])
    cuda.syncthreads()

    total = ZERO
    for i in range(thread, length, BLOCK):
        total += math.exp(x[row, i] - peaks[0])
    totals[thread] = total
    for half in (64, 32, 16, 8, 4, 2, 1):
        cuda.syncthreads()
        if thread < half:
            totals[thread] += totals[thread + half]
    cuda.syncthreads()

    for i in range(thread, length, BLOCK):
        y[row, i] = math.exp(x[row, i] - peaks[0]) / totals[0]


@cuda.jit(device=True)
def warp_max(value: Any) -> Any:
    """Lanes swap with ever nearer partners. After five rounds, all 32 hold the result."""
    for distance in (16, 8, 4, 2, 1):
        value = max(value, cuda.shfl_xor_sync(ALL_LANES, value, distance))
    return value


@cuda.jit(device=True)
def warp_sum(value: Any) -> Any:
    for distance in (16, 8, 4, 2, 1):
        value += cuda.shfl_xor_sync(ALL_LANES, value, distance)
    return value


@cuda.jit(device=True)
def row_by_warp(x: Matrix, y: Matrix, row: int) -> None:
    lane, length = cuda.threadIdx.x, x.shape[1]
    peak, total = BOTTOM, ZERO
    for i in range(lane, length, WARP):
        peak = max(peak, x[row, i])
    peak = warp_max(peak)
    for i in range(lane, length, WARP):
        total += math.exp(x[row, i] - peak)
    total = warp_sum(total)
    for i in range(lane, length, WARP):
        y[row, i] = math.exp(x[row, i] - peak) / total


@cuda.jit
def warp_shuffle(x: Matrix, y: Matrix) -> None:
    """A block of one warp takes a row. Its lanes meet in registers, with no barrier."""
    row_by_warp(x, y, cuda.blockIdx.x)


@cuda.jit
def warps_per_block(x: Matrix, y: Matrix) -> None:
    """A block of 32 x 4 threads takes four rows, so there are fewer blocks to start."""
    row = cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y
    if row < x.shape[0]:  # A warp leaves whole or not at all, as its shuffles need.
        row_by_warp(x, y, row)


@cache
def rows_per_warp(held: int) -> Any:
    """Return the kernel whose lanes each hold `held` elements of a row.

    That must be a constant: an array stays in registers only if its loops can be unrolled.
    """

    @cuda.jit(device=True)
    def load(x: Matrix, row: int, values: Any) -> None:
        for k in range(held):
            i = cuda.threadIdx.x + k * WARP
            values[k] = x[row, i] if row < x.shape[0] and i < x.shape[1] else BOTTOM

    @cuda.jit(device=True)
    def finish(y: Matrix, row: int, values: Any) -> None:
        peak, total = BOTTOM, ZERO
        for k in range(held):
            peak = max(peak, values[k])
        peak = warp_max(peak)
        for k in range(held):
            values[k] = math.exp(values[k] - peak)
            total += values[k]
        share = float32(1) / warp_sum(total)
        for k in range(held):
            i = cuda.threadIdx.x + k * WARP
            if row < y.shape[0] and i < y.shape[1]:
                y[row, i] = values[k] * share

    @cuda.jit
    def kernel(x: Matrix, y: Matrix) -> None:
        """A warp reads four rows once, into registers, with all their loads in flight together."""
        first = (cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y) * ROWS_PER_WARP
        values = cuda.local.array((ROWS_PER_WARP, held), float32)
        for r in range(ROWS_PER_WARP):
            load(x, first + r, values[r])
        finish(y, first, values[0])  # As a loop, these are too long for the compiler to unroll.
        finish(y, first + 1, values[1])
        finish(y, first + 2, values[2])
        finish(y, first + 3, values[3])

    return kernel
