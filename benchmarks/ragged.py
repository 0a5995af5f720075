"""Ragged groups, beside PyG and a pass over the data on a GPU, or NumPy's `reduceat` on the CPU.

python -m benchmarks.ragged [--device cpu]

On the CPU the cases are a tenth of the size, and softmax inside `njit` is timed too.
"""

import argparse
import math
from functools import partial
from importlib.util import find_spec

import numba
import numpy as np
import torch

import numba_softmax as ns

from .vocabulary import CALLS_IN_A_GRAPH, in_a_graph, milliseconds

CASES = {  # The number of groups, the columns, and how to draw the groups' sizes.
    "Zipf 1.9, 8 columns": (1_500_000, 8, lambda rng, n: rng.zipf(1.9, n).clip(max=200_000)),
    "Zipf 1.9": (4_000_000, 1, lambda rng, n: rng.zipf(1.9, n).clip(max=200_000)),
    "2 to 29": (4_000_000, 1, lambda rng, n: rng.integers(2, 30, n)),
    "100 to 8000": (16_000, 1, lambda rng, n: rng.integers(100, 8001, n)),
}


def with_reduceat(x, offsets):
    sizes = np.diff(offsets)
    terms = np.exp(x - np.repeat(np.maximum.reduceat(x, offsets[:-1]), sizes, 0))
    return terms / np.repeat(np.add.reduceat(terms, offsets[:-1]), sizes, 0)


def gpu_steps(x, offsets):
    x, offsets = torch.tensor(x).cuda(), torch.tensor(offsets).cuda()
    steps = {"ours": partial(ns.segment_softmax, x, offsets), "a pass": partial(torch.mul, x, 2)}
    if find_spec("torch_geometric"):
        from torch_geometric.utils import softmax

        index = torch.repeat_interleave(offsets.diff())
        steps["PyG by ptr"] = partial(softmax, x, ptr=offsets)
        steps["PyG by index"] = partial(softmax, x, index, num_nodes=len(offsets) - 1)
    return steps


def report(name, steps):
    """On a GPU, ours and the pass are timed in graphs. PyG waits for the GPU, so it cannot be."""
    in_graphs = ("ours", "a pass") if "a pass" in steps else ()
    graphs = {who: in_a_graph(steps[who]) for who in in_graphs}
    times = milliseconds(steps | graphs)
    times |= {who: times[who] / CALLS_IN_A_GRAPH for who in in_graphs}
    ratios = [f"{who} {time / times['ours']:.2f}" for who, time in times.items() if who != "ours"]
    print(f"| {name} | {times['ours']:.3f} | {', '.join(ratios)} |")


def groups(on_cpu):
    for name, (count, columns, draw) in CASES.items():
        rng = np.random.default_rng(0)
        offsets = np.append(0, draw(rng, count // 10 if on_cpu else count).cumsum())
        x = rng.standard_normal((offsets[-1], columns), np.float32).squeeze()
        if on_cpu:
            functions = {"ours": partial(ns.segment_softmax, device="cpu"), "NumPy": with_reduceat}
            steps = {who: partial(function, x, offsets) for who, function in functions.items()}
        else:
            steps = gpu_steps(x, offsets)
        last = offsets[-len(offsets) // 10 :]  # NumPy takes too long to check all the groups.
        result = torch.as_tensor(steps["ours"]())[last[0] :].cpu().numpy()
        expected = with_reduceat(x[last[0] :].astype(float), last - last[0])
        np.testing.assert_allclose(result, expected, rtol=2e-5)
        report(f"{len(offsets) - 1} groups, {name}", steps)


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


def inside_njit():
    def for_each_row(softmax):
        return numba.njit(lambda x: sum([softmax(row)[0] for row in x]))

    functions = {"ours": for_each_row(ns.softmax), "three loops": for_each_row(three_loops)}
    for length in (8, 4096):
        x = np.random.default_rng(0).standard_normal((2**20 // length, length), np.float32)
        steps = {who: partial(function, x) for who, function in functions.items()}
        np.testing.assert_allclose(*(step() for step in steps.values()), rtol=1e-4)
        report(f"inside njit, {len(x)} calls on {length} elements", steps)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    on_cpu = parser.parse_args().device == "cpu"
    print("| Work | Ours, ms | Their time / ours |\n|---|--:|---|")
    groups(on_cpu)
    if on_cpu:
        inside_njit()
