"""NumPy in and NumPy out, by the clock: the CPU path and the trip through a GPU."""

import time
from functools import cache, partial

import numpy as np
import pytest
import scipy.special

import numba_softmax as ns
from numba_softmax import testing
from numba_softmax._support import threads
from numba_softmax.bench._timers import by_the_clock
from tests.targets import extra_memory

from . import cases
from .machines import CPU, HAS_GPU, each_device, needs_gpu

torch = pytest.importorskip("torch")
PAUSE_SECONDS = 0.05  # For the last library's threads to stop spinning.


def calls_of(case, device):
    """Return ours, once it has been checked, and PyTorch's and SciPy's."""
    x = (3 * np.random.default_rng(0).standard_normal(case.shape, np.float32)).astype(case.dtype)
    ours = partial(getattr(ns, case.operation), x, case.axis, device=device)
    in_scipy = getattr(scipy.special, case.operation)
    rtol, atol = {"float16": (1e-3, 6e-8), "float32": (2e-5, 1e-30)}.get(case.dtype, (1e-12, 0))
    assert np.allclose(ours(), in_scipy(x.astype(np.float64), case.axis), rtol, atol)
    torch.set_num_threads(threads.available())
    theirs, tensor = getattr(torch, case.operation), torch.from_numpy(x)
    if device == "cuda":
        return {"ours": ours, "torch": lambda: theirs(tensor.cuda(), case.axis).cpu().numpy()}
    return {
        "ours": ours,
        "torch": partial(theirs, tensor, case.axis),
        "SciPy": partial(in_scipy, x, case.axis),
    }


def second_of_two(timer):
    """The first time wakes the threads and fills the caches, whatever ran before."""
    return lambda: timer() and timer()


def after_a_pause(timer):
    return lambda: time.sleep(PAUSE_SECONDS) or timer()


@pytest.mark.parametrize("case", cases.CPU, ids=str)
def test_small_arrays(race, publish, case):
    calls = calls_of(case, "cpu")
    timers = {name: by_the_clock(call) for name, call in calls.items()}
    timers |= {f"{name}, once": by_the_clock(calls[name], calls=1) for name in ("ours", "torch")}
    times = race({name: after_a_pause(timer) for name, timer in timers.items()})
    cells = {
        "Case": str(case),
        "Ours µs": 1e6 * times["ours"],
        "Ours / PyTorch": times["ours"] / times["torch"],
        "The same after a pause": times["ours, once"] / times["torch, once"],
        "Ours / SciPy": times["ours"] / times["SciPy"],
    }
    publish("small host arrays", cells, CPU)


@pytest.mark.parametrize("case", cases.HOST, ids=str)
def test_large_arrays(race, publish, case):
    calls = calls_of(case, "cpu")
    if case.dtype == "float16":  # SciPy would add halves up as halves.
        del calls["SciPy"]
    times = race({name: by_the_clock(call) for name, call in calls.items()})
    cells = {
        "Case": str(case),
        "Ours ms": 1e3 * times["ours"],
        "SciPy / ours": times["SciPy"] / times["ours"] if "SciPy" in times else None,
        "PyTorch / ours": times["torch"] / times["ours"],
        "KiB beyond the result": round(
            (extra_memory(calls["ours"]) - calls["ours"]().nbytes) / 1024
        ),
    }
    publish("large host arrays", cells, CPU)


@needs_gpu
@pytest.mark.parametrize("case", cases.HOST, ids=str)
def test_through_the_gpu(race, publish, case):
    ours, theirs = race({n: by_the_clock(c) for n, c in calls_of(case, "cuda").items()}).values()
    cells = {"Case": str(case), "Ours ms": 1e3 * ours, "PyTorch's round trip / ours": theirs / ours}
    publish("through the GPU", cells, f"{torch.cuda.get_device_name()} and {CPU}")


JOBS = {
    "softmax": lambda x, y: partial(ns.softmax, x),
    "on axis 0": lambda x, y: partial(ns.softmax, x, 0),
    "float64": lambda x, y: partial(ns.softmax, x[::2].astype(np.float64)),
    "logsumexp": lambda x, y: partial(ns.logsumexp, x),
    "cross entropy": lambda x, y: partial(ns.cross_entropy, x, np.arange(len(x))),
    "KL": lambda x, y: partial(ns.kl_divergence, x, y),
    "JS": lambda x, y: partial(ns.js_divergence, x, y),
    "top-p": lambda x, y: partial(ns.sample, x, 0.5, top_p=0.9),
    "a draw": lambda x, y: partial(ns.sample, x, 0.5),
    "the top 8": lambda x, y: partial(ns.softmax_top_k, x, 8),
}


@cache
def two_arrays():
    return 3 * np.random.default_rng(0).standard_normal((2, 2048, 32768), np.float32)


@needs_gpu
@pytest.mark.parametrize("job", JOBS)
def test_the_default_device(race, publish, job):
    sizes, devices = (16, 256), (None, "cpu", "cuda")
    calls = {size: JOBS[job](*two_arrays()[:, : 8 * size]) for size in sizes}
    timers = {
        f"{size} {device}": second_of_two(
            by_the_clock(partial(calls[size], device=device), calls=1)
        )
        for size in sizes
        for device in devices
    }
    times = race(timers, rounds=3)
    cells = {"Work": f"{job}, {threads.available()} threads"}
    for size in sizes:
        default, cpu, gpu = (1e3 * times[f"{size} {device}"] for device in devices)
        cells[f"{size} MiB, CPU (ms)"] = f"{cpu:.1f}"
        cells[f"{size} MiB, GPU (ms)"] = f"{gpu:.1f}"
        cells[f"{size} MiB, default's time / best"] = f"{default / min(cpu, gpu):.2f}"
    publish("default device", cells, f"{torch.cuda.get_device_name()} and {CPU}")


@each_device
@pytest.mark.parametrize("axis", [-1, 0, None])
def test_ten_times_the_rows(race, publish, device, axis):
    small = np.random.default_rng(0).standard_normal((16384, 4096), np.float32)
    arrays = {"one": small, "ten": np.tile(small, (10, 1))}
    calls = {name: partial(ns.softmax, x, axis, device=device) for name, x in arrays.items()}
    beyond = [(extra_memory(calls[name]) - x.nbytes) >> 10 for name, x in arrays.items()]
    one, ten = race({n: by_the_clock(call, calls=1) for n, call in calls.items()}, 5).values()
    cells = {"Call": f"{device}, axis {axis}", "ms": 1e3 * one, "ms at ten times": 1e3 * ten}
    cells |= {"Ratio": ten / one, "KiB beyond the result": beyond[0], "At ten times": beyond[1]}
    publish("scaling", cells, torch.cuda.get_device_name() if HAS_GPU and device == "cuda" else CPU)


def test_going_round_many_layouts(race, publish):
    """Each array has ten elements and strides of its own, so that all take the same work."""
    memory = np.zeros(10 * 2**15, np.float32)
    arrays = [(memory[::step][:10],) for step in range(2, 2**15)]
    testing.assert_close(ns.softmax(*arrays[-1]), np.full(10, 0.1))

    def second_time_round(count):
        call = partial(ns.softmax, device="cpu")
        return second_of_two(by_the_clock(call, arrays[:count], calls=count))

    times = race({str(count): second_time_round(count) for count in (1000, 8000, 10000, 32000)}, 3)
    for count, seconds in times.items():
        publish("layouts", {"Layouts": count, "Time / 1000's": seconds / times["1000"]}, CPU)
