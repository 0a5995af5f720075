"""How a call on a NumPy array grows when the array is ten times as large.

python -m benchmarks.scaling
"""

import statistics
import timeit
from functools import partial

import numpy as np

import numba_softmax as ns
from tests.targets import HAS_GPU, extra_memory

ROWS, LENGTH, ROUNDS = 16384, 4096, 5


def main():
    small = np.random.default_rng(0).standard_normal((ROWS, LENGTH), np.float32)
    arrays = small, np.tile(small, (10, 1))
    print("| Device | Axis | ms | ms at ten times | Ratio | KiB beyond the result | At ten times |")
    print("|---|---" + "|--:" * 5 + "|")
    for device in ("cpu", "cuda")[: 1 + HAS_GPU]:
        for axis in (-1, 0, None):
            calls = [partial(ns.softmax, x, axis, device=device) for x in arrays]
            beyond = [extra_memory(c) - x.nbytes for c, x in zip(calls, arrays, strict=True)]
            rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(ROUNDS)]
            one, ten = (1e3 * statistics.median(each) for each in zip(*rounds, strict=True))
            times = f"{one:.1f} | {ten:.0f} | {ten / one:.1f}"
            print(f"| {device} | {axis} | {times} | {beyond[0] >> 10} | {beyond[1] >> 10} |")


if __name__ == "__main__":
    main()
