"""The device functions, inside a user's kernel that Numba itself launches."""

import numpy as np
import pytest

from ..reference import assert_right, exact, logits
from ..tiers import exhaustive

pytestmark = pytest.mark.kernels


@pytest.mark.filterwarnings("ignore:.*(under-utilization|copy overhead)")
@pytest.mark.parametrize("dtype", ["float32", exhaustive("float64")])
@pytest.mark.parametrize(
    ("holder", "threads", "block"),
    [
        ("thread", 1, (3, 1)),
        ("warp", 32, (8, 4)),
        ("warp", 21, (7, 3)),
        ("block", 64, (64, 1)),
        ("block", 33, (11, 3)),
        exhaustive("block", 128, (32, 4)),
        exhaustive("block", 96, (3, 32)),
    ],
)
def test_each_holder_again_and_again(holder, threads, block, dtype):
    from .device_kernels import PER_THREAD, kernel_for

    rows = logits((2 * block[0] * block[1] // threads, threads * PER_THREAD), dtype)
    rows[0, 1:] = np.where(np.arange(1, rows.shape[1]) % 3, -np.inf, rows[0].max() + 1)  # Ties.
    x = rows.reshape(-1, PER_THREAD).copy()
    logsumexps = np.zeros((len(x), 2), dtype)
    kernel_for(holder, dtype)[2, block](x, logsumexps)

    once = exact("softmax", rows).astype(np.float64)
    assert_right(x.reshape(rows.shape), "softmax", once)
    for time, before in enumerate((rows, once)):
        for thread in (0, threads - 1):
            assert_right(logsumexps[thread::threads, time], "logsumexp", before)


def test_a_call_from_python_is_refused():
    from numba_softmax import device

    with pytest.raises(TypeError, match=r"call it inside a numba\.cuda\.jit kernel"):
        device.softmax(np.zeros(3, np.float32))


@pytest.mark.filterwarnings("ignore:.*(under-utilization|copy overhead)")
def test_one_thread_keeps_the_small_terms_of_a_long_row():
    from .device_kernels import in_place

    x = np.full(50_001, -17, np.float32)
    x[0] = 0
    y = x.copy()
    in_place[1, 1](y)
    assert_right(y, "softmax", x)
