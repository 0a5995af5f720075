"""Step 7: a block streams through a row of any length twice. This is the online softmax.

    | round 0                         | round 1                         | ...
    | t0 ... t511 | t0 ... t511 | ... | t0 ... t511 | t0 ... t511 | ... | ...
      k = 0         k = 1               k = 0         k = 1             each thread's values[k]

`block_in_registers` cannot take a row that does not fit on the chip. The plain way reads such a row
three times, since the sum needs the maximum. Here one pass finds both. The *state* of a stretch is
its maximum and its sum of `exp(x - maximum)`, and two states combine into that of both stretches:

    [1, 2]         maximum 2, sum 1.368
    [4, 3]         maximum 4, sum 1.368
    [1, 2, 4, 3]   maximum 4, sum 1.368 * exp(2 - 4) + 1.368 = 1.553

The order does not matter, so the same rule joins a thread's batches, then lanes, then warps.
"""

import math

import numpy as np
from numpy import float32, uint64

from numba_softmax.device import cuda  # `numba.cuda`, with the shuffles that its simulator lacks.

WARP = 32
FULL_MASK = 0xFFFFFFFF
BLOCK = 512  # Threads.
WARPS = BLOCK // WARP
LOADS = 16  # A thread's batch. One load at a time would leave memory idle while threads wait.
ROUND = LOADS * BLOCK  # The elements in one batch of every thread.
# `first_pass` sums RUN elements of a row at a time, for accuracy.
# It must be a multiple of ROUND.
RUN = 32 * ROUND
# A plain 0.0 is a float64 to Numba, and would make every sum that it touches one too.
ZERO = float32(0)
NEG_INF = float32(-math.inf)
# The maximum of no elements. Were it -inf, a row that begins with -inf would get -inf - -inf = NaN.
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
def load(row, start, values):
    """Load a thread's next batch. No load waits for another, so all are in flight together."""
    for k in range(LOADS):
        i = start + k * BLOCK
        # uint64 skips Numba's check for negative indices.
        values[k] = row[uint64(i)] if i < len(row) else NEG_INF


@cuda.jit(device=True)
def state_of(values):
    batch_max, batch_sum = LOWEST, ZERO
    for k in range(LOADS):
        batch_max = max(batch_max, values[k])
    for k in range(LOADS):
        batch_sum += fast_exp(values[k] - batch_max)
    return batch_max, batch_sum


@cuda.jit(device=True)
def first_pass(row, first):
    """Return the state of one thread's elements, `row[first::BLOCK]`.

    Thousands of additions to one float32 would lose digits, so each short run has its own state.
    """
    values = cuda.local.array(LOADS, float32)
    own_max, own_sum = LOWEST, ZERO
    for run in range(first, len(row), RUN):
        run_max, run_sum = LOWEST, ZERO
        for start in range(run, min(run + RUN, len(row)), ROUND):
            load(row, start, values)
            batch_max, batch_sum = state_of(values)
            run_max, run_sum = combine(run_max, run_sum, batch_max, batch_sum)
        own_max, own_sum = combine(own_max, own_sum, run_max, run_sum)
    return own_max, own_sum


@cuda.jit(device=True)
def second_pass(row, out, first, row_max, row_sum):
    """Read the same elements again, and write their results."""
    values = cuda.local.array(LOADS, float32)
    inverse_sum = float32(1) / row_sum
    for start in range(first, len(row), ROUND):
        load(row, start, values)
        for k in range(LOADS):
            i = start + k * BLOCK
            if i < len(row):
                out[uint64(i)] = fast_exp(values[k] - row_max) * inverse_sum


@cuda.jit(device=True)
def warp_combine(own_max, own_sum):
    """Lanes swap states with ever nearer partners. After five rounds, all 32 hold the result."""
    for distance in (16, 8, 4, 2, 1):
        its_max = cuda.shfl_xor_sync(FULL_MASK, own_max, distance)
        its_sum = cuda.shfl_xor_sync(FULL_MASK, own_sum, distance)
        own_max, own_sum = combine(own_max, own_sum, its_max, its_sum)
    return own_max, own_sum


@cuda.jit(fastmath=True)  # This flushes denormals to 0, which saves instructions in every `exp`.
def online(x, y):
    """A block of 512 threads takes a row: one pass for its state, and one for its results."""
    row, thread = cuda.blockIdx.x, cuda.threadIdx.x
    maxima = cuda.shared.array(WARPS, float32)
    sums = cuda.shared.array(WARPS, float32)

    own_max, own_sum = first_pass(x[row], thread)

    warp_max, warp_sum = warp_combine(own_max, own_sum)
    if thread % WARP == 0:
        maxima[thread // WARP] = warp_max
        sums[thread // WARP] = warp_sum
    cuda.syncthreads()
    row_max, row_sum = LOWEST, ZERO
    for warp in range(WARPS):
        row_max, row_sum = combine(row_max, row_sum, maxima[warp], sums[warp])

    second_pass(x[row], y[row], thread, row_max, row_sum)


# A transposed or sliced array needs more registers for its addresses, and a launch fails if a block
# needs more than an SM's 65536. `launch_bounds` makes the compiler stay within that. Contiguous
# arrays fit anyway, so they use the kernel above, which the compiler optimises with no such limit.
for_any_layout = cuda.jit(fastmath=True, launch_bounds=BLOCK)(online.py_func)


def launch(x, y, stream=0):
    is_contiguous = x.flags["C_CONTIGUOUS"] and y.flags["C_CONTIGUOUS"]
    kernel = online if is_contiguous else for_any_layout
    kernel[len(x), BLOCK, stream](x, y)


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
