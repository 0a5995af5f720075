"""The CPU path beside SciPy, on a machine with no GPU."""

import platform
import statistics
import timeit

import numpy as np
import pytest
import scipy.special

import numba_softmax as ns
from numba_softmax._cuda import presence

from .cases import HOST
from .report import record


@pytest.mark.skipif(presence.obstacle() is None, reason="this machine's GPU is timed instead")
@pytest.mark.parametrize("case", HOST, ids=str)
def test_cpu(benchmark, records, case):
    x = np.random.default_rng(0).normal(0, 3, case.shape).astype(case.dtype)
    ours, theirs = getattr(ns, case.operation), getattr(scipy.special, case.operation)
    expected = theirs(x.astype(np.float64), case.axis)
    np.testing.assert_allclose(ours(x, case.axis, device="cpu"), expected, rtol=2e-5)

    others = {"ceiling": x.max if case.per_row else x.copy, "SciPy": lambda: theirs(x, case.axis)}
    times = {name: [] for name in others}

    def time_the_others():
        for name, call in others.items():
            times[name].append(timeit.timeit(call, number=1))

    benchmark.pedantic(lambda: ours(x, case.axis, device="cpu"), setup=time_the_others, rounds=7)
    medians = {name: statistics.median(each) for name, each in times.items()}
    records.append(
        record(
            case, f"{platform.machine()} CPU", "cpu", {"ours": benchmark.stats["median"], **medians}
        )
    )
