"""The device time that it costs to share kernels among small arrays. Needs PyTorch on a GPU.

python -m benchmarks.shared_kernels

Calls are drawn from the programs whose compiles `benchmarks.compiles` counts. Each is timed with
its own plan, and with the one that it would get if no kernel were shared.
"""

import random
import statistics
from contextlib import nullcontext
from unittest import mock

import torch

from numba_softmax._cuda import driver
from numba_softmax._plan import table
from numba_softmax._runtime import dispatch
from numba_softmax._runtime.prepared import prepare

from .changing_shapes import attention_training, decoding
from .timing import precompile
from .vocabulary import CALLS_IN_A_GRAPH, in_a_graph, milliseconds

DRAWN = 300
LIMITS = ("FEW_ROWS_PER_SM", "FEW_ATTENTION_ROWS_PER_SM", "SOME_ATTENTION_ROWS_PER_SM")
PLANNERS = {
    "shared": nullcontext(),
    "tuned": mock.patch.multiple(table, **dict.fromkeys(LIMITS, 0)),
}


def microseconds(call):
    """Return the call's time with each planner."""
    x, y, out = torch.rand(3, *call.shape, dtype=torch.bfloat16, device="cuda")
    arrays = (x, out) if call.operation == "softmax" else (x, y, out)
    options = dict(call.options)
    if "where" in options:
        options["where"] = torch.rand(options["where"].shape, device="cuda") < 0.9
    graphs = {}
    for name, planner in PLANNERS.items():
        prepare.cache_clear()
        with planner:
            graphs[name] = in_a_graph(lambda: dispatch.call(call.operation, arrays, -1, options))
    return [1e3 * each / CALLS_IN_A_GRAPH for each in milliseconds(graphs).values()]


def report(program, gpu):
    calls = random.Random(0).sample(program(), DRAWN)
    plans = []
    for planner in PLANNERS.values():
        with planner:
            plans += [call.plan(gpu) for call in calls]
    precompile(plans)
    times = [microseconds(call) for call in calls]
    shared, tuned = map(statistics.mean, zip(*times, strict=True))
    worst, its_times = max(zip(calls, times, strict=True), key=lambda each: each[1][0] / each[1][1])
    worst_call = "{} of {}: {:.1f} and {:.1f} µs".format(worst.operation, worst.shape, *its_times)
    print(f"| {program.__name__} | {shared / tuned:.3f} | {worst_call} |", flush=True)


if __name__ == "__main__":
    print("| Program | Shared / tuned | Its worst call, shared and tuned |\n|---|--:|---|")
    for program in (decoding, attention_training):
        report(program, driver.gpu_of(0))
