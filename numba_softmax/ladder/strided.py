"""Step 8: the softmax of columns, with neighbouring threads on neighbouring columns.

             | block 0: columns 0 to 31 | block 1: columns 32 to 63 | ...
    row 0    | t0 t1 t2 ...         t31 |                               warp 0
    row 1    | t0 t1 t2 ...         t31 |                               warp 1
    ...
    row 15   | t0 t1 t2 ...         t31 |                               warp 15
    row 16   | t0 t1 t2 ...         t31 |                               warp 0 again

Memory is read in *sectors* of 32 bytes, and a column's elements are a whole row apart. `online`
sends a warp down one column, so each load fetches 32 sectors and uses 4 bytes of each. This step is
faster on columns because a warp lies across 32 of them, and uses every byte that it fetches.

Each thread keeps the *state* of its share of one column, as in `online`: a maximum, and the sum of
`exp(x - maximum)`. The lanes of a warp are in different columns and have nothing to shuffle. The 16
threads of a column are in different warps, so they meet in shared memory.
"""

import math

import numpy as np
from numpy import float32, uint64

from numba_softmax.device import cuda  # `numba.cuda`, with the shuffles that its simulator lacks.

WARP = 32
WARPS = 16  # In a block, and so the threads that share a column.
LOADS = 8  # A thread's batch. One load at a time would leave memory idle while threads wait.
ROUND = LOADS * WARPS  # The rows in one batch of every thread.
# `first_pass` sums RUN elements of a column at a time, for accuracy.
# It must be a multiple of ROUND.
RUN = 64 * ROUND
# A plain 0.0 is a float64 to Numba, and would make every sum that it touches one too.
ZERO = float32(0)
NEG_INF = float32(-math.inf)
# The maximum of no elements. Were it -inf, a column that begins with -inf would get NaN.
LOWEST = np.finfo(float32).min


@cuda.jit(device=True, fastmath=True)
def fast_exp(value):
    """The hardware's own exponential.

    A device function does not inherit the kernel's `fastmath`, and only this one asks for it.
    `fastmath` lets the compiler assume that no value is infinite, which could break the `max` and
    the padding with -inf in the other functions. Here -inf is safe: `exp` becomes one multiply and
    the `ex2` instruction, which turns -inf into 0.
    """
    return math.exp(value)


@cuda.jit(device=True)
def combine(max_a, sum_a, max_b, sum_b):
    """Return the state of two stretches together. Each sum is rescaled to the larger maximum."""
    larger = max(max_a, max_b)
    return larger, sum_a * fast_exp(max_a - larger) + sum_b * fast_exp(max_b - larger)


@cuda.jit(device=True)
def load(column, start, values):
    """Load a thread's next batch. No load waits for another, so all are in flight together."""
    for k in range(LOADS):
        i = start + k * WARPS
        # uint64 skips Numba's check for negative indices.
        values[k] = column[uint64(i)] if i < len(column) else NEG_INF


@cuda.jit(device=True)
def state_of(values):
    batch_max, batch_sum = LOWEST, ZERO
    for k in range(LOADS):
        batch_max = max(batch_max, values[k])
    for k in range(LOADS):
        batch_sum += fast_exp(values[k] - batch_max)
    return batch_max, batch_sum


@cuda.jit(device=True)
def first_pass(column, first):
    """Return the state of one thread's elements, `column[first::WARPS]`.

    Thousands of additions to one float32 would lose digits, so each short run has its own state.
    """
    values = cuda.local.array(LOADS, float32)
    own_max, own_sum = LOWEST, ZERO
    for run in range(first, len(column), RUN):
        run_max, run_sum = LOWEST, ZERO
        for start in range(run, min(run + RUN, len(column)), ROUND):
            load(column, start, values)
            batch_max, batch_sum = state_of(values)
            run_max, run_sum = combine(run_max, run_sum, batch_max, batch_sum)
        own_max, own_sum = combine(own_max, own_sum, run_max, run_sum)
    return own_max, own_sum


@cuda.jit(device=True)
def second_pass(column, out, first, column_max, column_sum):
    """Read the same elements again, and write their results."""
    values = cuda.local.array(LOADS, float32)
    inverse_sum = float32(1) / column_sum
    for start in range(first, len(column), ROUND):
        load(column, start, values)
        for k in range(LOADS):
            i = start + k * WARPS
            if i < len(column):
                out[uint64(i)] = fast_exp(values[k] - column_max) * inverse_sum


@cuda.jit(fastmath=True)  # This flushes denormals to 0, which saves instructions in every `exp`.
def strided(x, y):
    """A block of 32 x 16 threads takes 32 columns: a pass for their states, and one for results."""
    warp, lane = cuda.threadIdx.y, cuda.threadIdx.x
    column = cuda.blockIdx.x * WARP + lane
    is_inside = column < x.shape[1]  # The last block may reach past the matrix's edge.
    # With `lane` as the last index, a warp's accesses fall in 32 different banks.
    maxima = cuda.shared.array((WARPS, WARP), float32)
    sums = cuda.shared.array((WARPS, WARP), float32)

    if is_inside:
        maxima[warp, lane], sums[warp, lane] = first_pass(x[:, column], warp)
    # Every thread must reach this barrier. That is why those past the edge do not return early.
    cuda.syncthreads()

    if is_inside:
        column_max, column_sum = LOWEST, ZERO
        for w in range(WARPS):
            column_max, column_sum = combine(column_max, column_sum, maxima[w, lane], sums[w, lane])
        second_pass(x[:, column], y[:, column], warp, column_max, column_sum)


def launch(x, y, stream=0):
    strided[math.ceil(x.shape[1] / WARP), (WARP, WARPS), stream](x, y)


def softmax(x, axis=-1):
    """Return the softmax of a float32 matrix. A NumPy array gives one, and a GPU array Numba's."""
    on_gpu = cuda.to_device(x)  # An array that is there already is not copied.
    if on_gpu.ndim != 2 or on_gpu.dtype != float32:
        raise ValueError(f"x must be a matrix of float32; got {on_gpu.shape} of {on_gpu.dtype}")
    if axis not in (0, 1, -1, -2):
        raise ValueError(f"axis must be 0, 1, -1 or -2 for a matrix; got {axis!r}")
    y = cuda.device_array(on_gpu.shape, float32, stream=on_gpu.stream)
    if y.size and axis % 2 == 0:
        launch(on_gpu, y, on_gpu.stream)
    elif y.size:  # The rows of a matrix are the columns of its transpose.
        launch(transposed(on_gpu), transposed(y), on_gpu.stream)
    return y.copy_to_host() if isinstance(x, np.ndarray) else y


def transposed(a):
    """Return a view with the axes swapped. On a GPU, Numba's own `a.T` makes a copy."""
    if not hasattr(a, "gpu_data"):  # The simulator's array.
        return a.T
    return cuda.devicearray.DeviceNDArray(
        a.shape[::-1], a.strides[::-1], a.dtype, a.stream, a.gpu_data
    )
