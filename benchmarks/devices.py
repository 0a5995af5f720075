"""Host arrays on the CPU, through the GPU, and on the device that is chosen by default.

python -m benchmarks.devices
"""

import statistics
import time
from functools import partial

import numpy as np

import numba_softmax as ns
from numba_softmax._support import threads

DEVICES = (None, "cpu", "cuda")
ROUNDS = 5
LENGTH = 32768


def jobs(mebibytes):
    x, y = 3 * np.random.default_rng(0).standard_normal((2, mebibytes * 8, LENGTH), np.float32)
    return {
        "softmax": partial(ns.softmax, x),
        "axis 0": partial(ns.softmax, x, 0),
        "float64": partial(ns.softmax, x[::2].astype(np.float64)),
        "logsumexp": partial(ns.logsumexp, x),
        "cross entropy": partial(ns.cross_entropy, x, np.arange(len(x))),
        "entropy": partial(ns.entropy, x),
        "KL": partial(ns.kl_divergence, x, y),
        "JS": partial(ns.js_divergence, x, y),
        "top-p": partial(ns.sample, x, 0.5, top_p=0.9),
        "a draw": partial(ns.sample, x, 0.5),
        "top 8": partial(ns.softmax_top_k, x, 8),
    }


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


if __name__ == "__main__":
    print(f"{threads.available()} threads; ms by default, on the CPU and through the GPU")
    for mebibytes in (16, 64, 256):
        for name, job in jobs(mebibytes).items():
            rounds = [[seconds(partial(job, device=d)) for d in DEVICES] for _ in range(1 + ROUNDS)]
            default, *each = (1e3 * statistics.median(t) for t in zip(*rounds[1:], strict=True))
            times = ", ".join(f"{t:.1f}" for t in (default, *each))
            print(f"{mebibytes} MiB, {name}: {times}; {default / min(each):.2f} x the faster")
