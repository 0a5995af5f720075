"""NumPy in and NumPy out, by the wall clock: the CPU path and the trip through a GPU."""

import platform
import statistics
import timeit
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest
import scipy.special

import numba_softmax as ns
from numba_softmax._support import threads
from tests.targets import HAS_GPU, extra_memory

from .cases import HOST
from .report import record

ROUNDS = 7


def contenders(case, x):
    ours = partial(getattr(ns, case.operation), x, case.axis)
    calls = {device: partial(ours, device=device) for device in ("cpu", "cuda")[: 1 + HAS_GPU]}
    if case.dtype != "float16":  # SciPy would add halves up as halves.
        calls["SciPy"] = partial(getattr(scipy.special, case.operation), x, case.axis)
    if find_spec("torch"):
        import torch

        torch.set_num_threads(threads.available())
        theirs, tensor = getattr(torch, case.operation), torch.from_numpy(x)
        calls["torch"] = partial(theirs, tensor, case.axis)
        if HAS_GPU:
            calls["round trip"] = lambda: theirs(tensor.cuda(), case.axis).cpu().numpy()
    return calls


@pytest.mark.parametrize("case", HOST, ids=str)
def test_host(benchmark, records, case):
    x = (3 * np.random.default_rng(0).standard_normal(case.shape, np.float32)).astype(case.dtype)
    calls, repeats, beyond = contenders(case, x), max(10**4 // x.size, 1), {}
    expected = getattr(scipy.special, case.operation)(x.astype(np.float64), case.axis)
    bounds = {"float16": (1e-3, 6e-8), "float32": (2e-5, 1e-30), "float64": (1e-12, 0)}[case.dtype]
    for device in {"cpu", "cuda"} & set(calls):
        result = calls[device]()
        assert np.allclose(result, expected, *bounds)
        beyond[device] = extra_memory(calls[device]) - result.nbytes
    del expected, result
    times = {name: [] for name in calls}

    def time_everyone():
        for name, call in calls.items():
            times[name].append(timeit.timeit(call, number=repeats) / repeats)

    benchmark.group = case.group
    benchmark.pedantic(calls["cpu"], setup=time_everyone, rounds=ROUNDS)
    medians = {name: statistics.median(each) for name, each in times.items()}
    device = f"{threads.available()} threads of an {platform.machine()} CPU"
    records.append({**record(case, device, "", medians), "bytes beyond": max(beyond.values())})
