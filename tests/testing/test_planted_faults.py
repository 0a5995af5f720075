"""With its defaults, `check_softmax` passes a real kernel, and fails it with one fault planted."""

import math

import numpy as np
import pytest

from numba_softmax import testing

from ..tiers import exhaustive

pytestmark = [
    pytest.mark.kernels,
    pytest.mark.filterwarnings("ignore:.*(under-utilization|copy overhead)"),
]
LOWEST = np.finfo(np.float32).min


def online_softmax(axis, rows_per_block, lanes=1, fault=None):
    """Return the softmax of a matrix by a kernel that gives each row one thread, or a warp."""
    from numba_softmax import device
    from numba_softmax.device import cuda

    uses_block_index = fault != "blockIdx ignored"
    rescales = fault != "not rescaled"
    is_on_columns = (axis == 0) != (fault == "wrong axis")

    @cuda.jit
    def kernel(matrix, result):
        lane = cuda.threadIdx.x
        row = cuda.threadIdx.y + (cuda.blockIdx.x * rows_per_block if uses_block_index else 0)
        if row >= matrix.shape[1 if is_on_columns else 0]:
            return
        x = matrix[:, row] if is_on_columns else matrix[row, :]
        y = result[:, row] if is_on_columns else result[row, :]
        largest, total = np.float64(LOWEST), 0.0
        for i in range(lane, len(x), lanes):
            before, largest = largest, max(largest, x[i])
            if rescales:
                total *= math.exp(before - largest)
            total += math.exp(x[i] - largest)
        if lanes > 1:
            own, largest = largest, device.warp_max(largest)
            total = device.warp_sum(total * math.exp(own - largest))
        for i in range(lane, len(x), lanes):
            y[i] = math.exp(x[i] - largest) / total

    def softmax(x):
        blocks, left_over = divmod(x.shape[1 if is_on_columns else 0], rows_per_block)
        if left_over and (fault != "partial block dropped" or not blocks):
            blocks += 1
        kernel[blocks, (lanes, rows_per_block)](x, y := np.zeros_like(x))
        return y

    return softmax


@pytest.mark.exhaustive
@pytest.mark.parametrize(("axis", "rows_per_block", "lanes"), [(-1, 4, 32), (0, 128, 1)])
def test_with_no_fault(axis, rows_per_block, lanes):
    testing.check_softmax(online_softmax(axis, rows_per_block, lanes), axis=axis)


@pytest.mark.parametrize(
    ("fault", "axis", "rows_per_block", "lanes", "message"),
    [
        ("blockIdx ignored", -1, 4, 32, r"by far the largest, .* row 4 of 9, .* shape \(9, 1\)"),
        exhaustive("blockIdx ignored", -1, 16, 32, r"row 16 of 37, .* shape \(37, 7\)"),
        exhaustive("blockIdx ignored", 0, 32, 1, r"column 32 of 37, .* shape \(7, 37\)"),
        exhaustive("blockIdx ignored", 0, 1024, 1, r"column 1024 of 1031, .* shape \(7, 1031\)"),
        ("partial block dropped", -1, 4, 32, r"half is -inf, .* row 8 of 9, .* shape \(9, 1\)"),
        exhaustive("partial block dropped", 0, 128, 1, r"column 128 of 131, .* shape \(7, 131\)"),
        ("wrong axis", 0, 32, 1, r"an ordinary column, .* shape \(1, 9\), .* right for axis 1"),
        ("wrong axis", -1, 32, 1, r"an ordinary row, .* shape \(9, 1\), .* right for axis 0"),
        ("not rescaled", 0, 32, 1, r"an ordinary column, .* shape \(7, 9\)"),
        exhaustive("not rescaled", -1, 1, 32, r"wrong for .* shape \(9, 33\)"),
    ],
)
def test_with_a_fault(fault, axis, rows_per_block, lanes, message):
    with pytest.raises(AssertionError, match=message):
        testing.check_softmax(online_softmax(axis, rows_per_block, lanes, fault), axis=axis)


@pytest.mark.simulator
@pytest.mark.parametrize(("threads_per_row", "counts"), [(128, [9]), (32, [9, 37])])
def test_the_simulator_gets_no_more_rows_than_fill_several_blocks(threads_per_row, counts):
    from numba_softmax.device import cuda

    idle, sent = cuda.jit(lambda: None), []

    def softmax(x):
        sent.append(len(x))
        idle[len(x), threads_per_row]()
        return np.ones_like(x)

    testing.check_softmax(softmax, lengths=[1])
    assert sent == counts
