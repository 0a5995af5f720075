"""Device time on shapes drawn at random, beside the ceiling. Needs PyTorch on a GPU.

python -m benchmarks.sweep --seed 1     # Tune on any seed but the default,
python -m benchmarks.sweep              # and report on that one.
"""

import argparse
import statistics

import torch

import numba_softmax as ns
from numba_softmax._cuda import driver
from numba_softmax._plan import plan_for
from numba_softmax._problem.layout import dense_spec
from numba_softmax._support.dtypes import SIZES
from tests.plans import layout

from .drawn import draw, summary
from .timing import Buffers, Replay, ceilings, precompile

ROUNDS = 7
LAUNCH_SECONDS = 1.5e-6  # No ceiling is lower, though half of a small pass may be.


def main_plan(case, gpu):
    """Return the plan of the kernel that reads the input. A loss adds a small one."""
    if case.operation != "cross_entropy":
        return plan_for(case.layout, gpu)
    targets = dense_spec(case.row_shape, "int64")
    options = {"targets": targets, "ignore_index": -100.0}
    rows = layout(case.shape, case.axis, case.dtype, case.operation, options, ("target_weight",))
    return plan_for(rows, gpu)


def with_row_values(case):
    """Return the factor on the bytes for each row's target or result, which short rows feel."""
    if not case.per_row:
        return 1
    row_bytes = case.shape[case.axis] * SIZES[case.dtype]
    return 1 + SIZES["int64" if case.operation == "cross_entropy" else case.dtype] / row_bytes


def efficiency(case):
    buffers = Buffers(case)

    def ours(*operands):
        function = getattr(ns, case.operation)
        return function(*operands[:-1], axis=case.axis, out=operands[-1], **buffers.options)

    assert buffers.is_right(ours(*buffers.sets[0])), f"{case} is wrong"
    calls = [(ours, 1), *ceilings(case).values()]
    timed = [(Replay(call, buffers), share) for call, share in calls]
    rounds = [[replay.seconds() * share for replay, share in timed] for _ in range(ROUNDS)]
    our_time, *ceiling_times = map(statistics.median, zip(*rounds, strict=True))
    ceiling = max(min(ceiling_times) * with_row_values(case), LAUNCH_SECONDS)
    print(f"{ceiling / our_time:.2f} {our_time * 1e6:8.1f} µs  {case}", flush=True)
    return ceiling / our_time


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=200)
    cases = draw(parser.parse_args().seed)
    gpu = driver.gpu_of(0)
    precompile(main_plan(case, gpu) for case in cases)
    efficiencies = {}
    with torch.cuda.stream(torch.cuda.Stream()):
        for case in cases:
            efficiencies[case] = efficiency(case)
            torch.cuda.empty_cache()
    print(f"\n{gpu.name}\n\n{summary(efficiencies)}")
