"""Shuffles and reductions in a user's own kernel, which Numba itself launches."""

import inspect
import math

import numpy as np
import pytest

from numba_softmax import testing

from ..tiers import exhaustive

pytestmark = [
    pytest.mark.kernels,
    pytest.mark.filterwarnings("ignore:.*(under-utilization|copy overhead)"),
]
FULL = 0xFFFFFFFF


@pytest.fixture
def device():
    from numba_softmax import device

    return device


def test_the_four_shuffles_and_a_mask(device):
    cuda = device.cuda

    @cuda.jit
    def kernel(out):
        thread = cuda.threadIdx.y * cuda.blockDim.x + cuda.threadIdx.x
        out[0, thread] = cuda.shfl_sync(FULL, thread, 3)
        out[1, thread] = cuda.shfl_up_sync(FULL, thread, 2)
        out[2, thread] = cuda.shfl_down_sync(FULL, thread, 2)
        cuda.syncthreads()
        out[3, thread] = cuda.shfl_xor_sync(FULL, thread, 5)
        out[4, thread] = cuda.ballot_sync(FULL, cuda.laneid < 3)
        if cuda.laneid < 4:
            out[5, thread] = cuda.shfl_xor_sync(0xF, thread, 1)

    out, thread = np.zeros((6, 64), np.int64), np.arange(64)
    kernel[1, (16, 4)](out)
    lane = thread % 32
    expected = [thread - lane + 3, thread - 2 * (lane >= 2), thread + 2 * (lane < 30), thread ^ 5]
    np.testing.assert_array_equal(out, [*expected, 0 * lane + 7, (thread ^ 1) * (lane < 4)])


def test_votes(device):
    cuda = device.cuda

    @cuda.jit
    def kernel(out):
        thread = cuda.threadIdx.x
        out[0, thread] = cuda.any_sync(FULL, thread == 40)
        out[1, thread] = cuda.all_sync(FULL, thread != 40)
        if cuda.laneid < 4:
            out[2, thread] = cuda.all_sync(0xF, thread < 35)

    out, thread = np.zeros((3, 64), np.int64), np.arange(64)
    kernel[1, 64](out)
    np.testing.assert_array_equal(out, [thread >= 32, thread < 32, thread < 4])


@pytest.mark.parametrize(
    ("dtype", "block"),
    [
        *((np.float32, block) for block in [(96,), (48,), (1,), (8, 4, 2), (5, 7, 2)]),
        *(exhaustive(np.float32, block) for block in [(31,), (33,), (32, 4), (2, 3, 16), (993,)]),
        *(
            exhaustive(dtype, block)
            for dtype in (np.float64, np.int32, np.int64)
            for block in [(96,), (5, 7, 2)]
        ),
    ],
    ids=str,
)
def test_maxima_and_sums_in_any_block(device, dtype, block):
    cuda = device.cuda

    @cuda.jit
    def kernel(x, out):
        line = cuda.threadIdx.z * cuda.blockDim.y + cuda.threadIdx.y
        thread = line * cuda.blockDim.x + cuda.threadIdx.x
        out[0, thread] = device.warp_max(x[thread])
        out[1, thread] = device.warp_sum(x[thread])
        out[2, thread] = device.block_max(x[thread])
        out[3, thread] = device.block_sum(x[thread])

    threads = math.prod(block)
    x = np.random.default_rng(0).integers(-99, -1, threads).astype(dtype)
    x[-1] = -1  # The largest is in the last lane of the last warp.
    kernel[1, block](x, out := np.zeros((4, threads), dtype))
    for first in range(0, threads, 32):
        warp = slice(first, first + 32)
        expected = [x[warp].max(), x[warp].sum(), x.max(), x.sum()]
        np.testing.assert_array_equal(out[:, warp].T, [expected] * len(x[warp]))


@pytest.mark.simulator
def test_a_block_that_no_gpu_could_launch_is_refused(device):
    kernel = device.cuda.jit(lambda: device.block_sum(1.0))
    with pytest.raises(ValueError, match="at most 1024 threads; got 1056"):
        kernel[1, (32, 33)]()


@pytest.mark.simulator
def test_the_simulator_says_how_to_compile(device):
    with pytest.raises(RuntimeError, match="Call it in a process without that variable"):
        device.compile_for(device.cuda.jit(lambda: None))


@pytest.mark.parametrize(
    ("name", "threads"), [("warp_shuffle", 32), exhaustive("shared_memory", 128)]
)
def test_a_ladder_step_that_is_copied_out(name, threads):
    from numba_softmax import ladder

    exec(ladder.source(name), made := {})

    def softmax(x):
        made[name][len(x), threads](x, y := np.empty_like(x))
        return y

    testing.check_softmax(softmax, lengths=[33])


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("collective", "others", "message"),
    [
        ("shuffle", "return", "every lane in the mask .* but 2 did not .thread 30, 31."),
        ("shuffle", "wait at a barrier", "every lane in the mask"),
        ("vote", "return", "every lane in the mask of a shuffle, a vote"),
        ("warp_softmax", "return", "every lane in the mask"),
        ("block_sum", "return", "every lane in the mask"),
        ("block_sum", "are a warp that returns", "every thread of the block .* but 32 did not"),
        ("block_sum", "are a warp in another reduction", "every thread of the block"),
    ],
)
def test_a_collective_that_some_threads_miss(device, collective, others, message):
    cuda = device.cuda
    taking_part = 32 if "warp" in others else 30
    call = {
        "shuffle": lambda x: cuda.shfl_xor_sync(FULL, x[0], 2),
        "vote": lambda x: cuda.any_sync(FULL, x[0] > 0),
        "warp_softmax": lambda x: device.warp_softmax(x),
        "block_sum": lambda x: device.block_sum(x[0]),
    }[collective]
    call_another = lambda x: device.block_max(x[0])  # noqa: E731

    @cuda.jit
    def kernel(x):
        if cuda.threadIdx.x < taking_part:
            call(x)
        elif "another" in others:
            call_another(x)
        if "barrier" in others:
            cuda.syncthreads()

    line = "({}|{})".format(*(inspect.getsourcelines(each)[1] for each in (call, call_another)))
    with pytest.raises(RuntimeError, match=f"test_users_kernels.py, line {line}, .*{message}"):
        kernel[1, 64 if "warp" in others else 32](np.zeros(1))


def test_a_sum_over_half_a_warp(device):
    cuda = device.cuda

    @cuda.jit
    def kernel(x):
        lane = cuda.threadIdx.x
        if lane < 16:
            for distance in (8, 4, 2, 1):
                x[lane] += cuda.shfl_down_sync(0xFFFF, x[lane], distance)

    kernel[1, 32](x := np.ones(32))
    assert x[0] == 16
