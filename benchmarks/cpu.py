"""The CPU path beside PyTorch and SciPy, and its cost as the number of shapes grows.

python -m benchmarks.cpu
"""

import statistics
import time
import timeit
from functools import partial

import numpy as np
import scipy.special
import torch

import numba_softmax as ns
from numba_softmax._support import threads
from tests.reference import assert_right

from .cases import CPU

ROUNDS = 9
BLOCK_SECONDS = 0.05
PAUSE_SECONDS = 0.05  # For the last library's threads to stop spinning.


def seconds_in_a_loop(call):
    time.sleep(PAUSE_SECONDS)
    call()
    calls = max(round(BLOCK_SECONDS / timeit.timeit(call, number=1)), 1)
    return timeit.timeit(call, number=calls) / calls


def seconds_after_a_pause(call):
    time.sleep(PAUSE_SECONDS)
    return timeit.timeit(call, number=1)


def medians(timer, calls):
    rounds = [[timer(call) for call in calls] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def beside_peers():
    print("| Case | Ours µs | Ours / PyTorch | The same after a pause | Ours / SciPy |")
    print("|---|--:|--:|--:|--:|")
    for case in CPU:
        x = (3 * np.random.default_rng(0).standard_normal(case.shape, "f4")).astype(case.dtype)
        ours = partial(getattr(ns, case.operation), x, case.axis, device="cpu")
        theirs = partial(getattr(torch, case.operation), torch.from_numpy(x), case.axis)
        in_scipy = partial(getattr(scipy.special, case.operation), x, case.axis)
        assert_right(ours(), case.operation, x, axis=case.axis)
        our_time, torch_time, scipy_time = medians(seconds_in_a_loop, [ours, theirs, in_scipy])
        our_cold_time, torch_cold_time = medians(seconds_after_a_pause, [ours, theirs])
        ratios = our_time / torch_time, our_cold_time / torch_cold_time, our_time / scipy_time
        print(f"| {case} | {our_time * 1e6:.0f} | {' | '.join(f'{r:.2f}' for r in ratios)} |")


def going_round_shapes():
    """Each array has ten elements and strides of its own, so that all take the same work."""
    memory = np.zeros(10 * 2**15, np.float32)
    arrays = [memory[::step][:10] for step in range(2, 2**15)]

    def seconds_a_call(count):
        def one_round():
            for x in arrays[:count]:
                ns.softmax(x, device="cpu")

        return min(timeit.repeat(one_round, number=1, repeat=ROUNDS)) / count

    first = seconds_a_call(1000)
    for count in (1100, 8000, 10000, 32000):
        print(f"going round {count} layouts: {seconds_a_call(count) / first:.1f} times 1000's time")


if __name__ == "__main__":
    torch.set_num_threads(threads.available())
    print(f"{threads.available()} threads, PyTorch {torch.__version__}, SciPy {scipy.__version__}")
    beside_peers()
    going_round_shapes()
