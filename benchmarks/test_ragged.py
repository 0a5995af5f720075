"""Ragged groups, beside PyG and a pass over the data on a GPU, or NumPy's `reduceat` on the CPU.

On the CPU the cases are a tenth of the size, and softmax inside `njit` is timed too.
"""

import math
from functools import partial
from importlib.util import find_spec

import numba
import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax.bench._timers import by_the_clock

from .machines import CPU, each_device

torch = pytest.importorskip("torch")

CASES = {  # The number of groups, the columns, and how to draw the groups' sizes.
    "1.5 million of Zipf 1.9 sizes up to 200,000, in 8 columns": (
        1_500_000,
        8,
        lambda rng, n: rng.zipf(1.9, n).clip(max=200_000),
    ),
    "4 million such groups, in one": (
        4_000_000,
        1,
        lambda rng, n: rng.zipf(1.9, n).clip(max=200_000),
    ),
    "4 million of 2 to 29": (4_000_000, 1, lambda rng, n: rng.integers(2, 30, n)),
    "16,000 of 100 to 8,000": (16_000, 1, lambda rng, n: rng.integers(100, 8001, n)),
}


def with_reduceat(x, offsets):
    sizes = np.diff(offsets)
    terms = np.exp(x - np.repeat(np.maximum.reduceat(x, offsets[:-1]), sizes, 0))
    return terms / np.repeat(np.add.reduceat(terms, offsets[:-1]), sizes, 0)


def gpu_steps(x, offsets):
    steps = {"ours": partial(ns.segment_softmax, x, offsets), "a pass": partial(torch.mul, x, 2)}
    if find_spec("torch_geometric"):
        from torch_geometric.utils import softmax

        index = torch.repeat_interleave(offsets.diff())
        steps["PyG by ptr"] = partial(softmax, x, ptr=offsets)
        steps["PyG by index"] = partial(softmax, x, index, num_nodes=len(offsets) - 1)
    return steps


@each_device
@pytest.mark.parametrize("name", CASES)
def test_groups(rig, race, publish, name, device):
    count, columns, draw = CASES[name]
    rng = np.random.default_rng(0)
    offsets = np.append(0, draw(rng, count // 10 if device == "cpu" else count).cumsum())
    x = torch.randn(int(offsets[-1]), columns, device=device).squeeze()
    if device == "cpu":
        functions = {"ours": partial(ns.segment_softmax, device="cpu"), "NumPy": with_reduceat}
        steps = {who: partial(function, x.numpy(), offsets) for who, function in functions.items()}
    else:
        steps = gpu_steps(x, torch.from_numpy(offsets).cuda())
    last = offsets[-len(offsets) // 10 :]  # NumPy takes too long to check all the groups.
    result = torch.as_tensor(steps["ours"]())[last[0] :].cpu().numpy()
    expected = with_reduceat(x[last[0] :].double().cpu().numpy(), last - last[0])
    np.testing.assert_allclose(result, expected, rtol=2e-5)

    def timer(who, step):  # PyG waits for the GPU, so no graph can hold it.
        return by_the_clock(step, wait=rig.wait) if "PyG" in who else rig.timer(step, [()])[0]

    times = race({who: timer(who, step) for who, step in steps.items()})
    ours = times.pop("ours")
    if device == "cpu":
        cells = {"Groups": name, "Ours, ms": 1e3 * ours, "NumPy / ours": times["NumPy"] / ours}
        publish("ragged on the CPU", cells, CPU)
    else:
        cells = {"Groups": name, "Ours, µs": 1e6 * ours, "Efficiency": times.pop("a pass") / ours}
        cells["PyG's faster form / ours"] = min(times.values()) / ours if times else None
        publish("ragged", cells, rig.device)


@numba.njit
def three_loops(x):
    largest = x[0]
    for value in x:
        largest = max(largest, value)
    y = np.empty_like(x)
    total = np.float32(0)
    for i in range(len(x)):
        y[i] = math.exp(x[i] - largest)
        total += y[i]
    for i in range(len(x)):
        y[i] /= total
    return y


@pytest.mark.parametrize("length", [8, 4096])
def test_inside_njit(race, publish, length):
    def for_each_row(softmax):
        return partial(numba.njit(lambda x: sum([softmax(row)[0] for row in x])), x)

    x = np.random.default_rng(0).standard_normal((2**20 // length, length), np.float32)
    steps = {"ours": for_each_row(ns.softmax), "three loops": for_each_row(three_loops)}
    np.testing.assert_allclose(*(step() for step in steps.values()), rtol=1e-4)
    ours, theirs = race({who: by_the_clock(step) for who, step in steps.items()}).values()
    publish("njit", {"Elements": length, "Three loops / ours": theirs / ours}, CPU)
