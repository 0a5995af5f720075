"""The device time that it costs to use one compiled kernel for many small shapes.

python -m benchmarks.shared_kernels     # Needs PyTorch on a GPU.

Calls are drawn from the programs whose compiles `benchmarks.compiles` counts. Each is timed with
its own plan, "shared", and with the plan that is tuned for its length alone.
"""

import random
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import torch

from numba_softmax._cuda import driver
from numba_softmax._plan import table
from numba_softmax._runtime import dispatch
from numba_softmax._runtime.prepared import prepare

from .changing_shapes import attention_training, decoding
from .timing import Replay, precompile

DRAWN = 300
CALLS_IN_A_GRAPH = 20
ROUNDS = 3
# The planner shares kernels only up to these row counts, so at 0 it never does.
LIMITS = ("FEW_ROWS_PER_SM", "FEW_ATTENTION_ROWS_PER_SM", "SOME_ATTENTION_ROWS_PER_SM")
PLANNERS = {
    "shared": nullcontext(),
    "tuned": mock.patch.multiple(table, **dict.fromkeys(LIMITS, 0)),
}


def microseconds(call):
    """Return the call's time with each planner."""
    count = 2 if call.operation == "softmax" else 3  # The inputs, and then `out`.
    arrays = [torch.rand(call.shape, dtype=torch.bfloat16, device="cuda") for _ in range(count)]
    options = dict(call.options)
    if "where" in options:
        options["where"] = torch.rand(options["where"].shape, device="cuda") < 0.9

    def run(*arrays):
        return dispatch.call(call.operation, arrays, -1, options)

    replays = []
    for planner in PLANNERS.values():
        prepare.cache_clear()  # It has the plan of the other planner.
        with planner:
            run(*arrays)
            replays.append(Replay(run, SimpleNamespace(calls=[arrays] * CALLS_IN_A_GRAPH)))
    return [1e6 * replay.median(ROUNDS) for replay in replays]


def plans_of(calls, planner, gpu):
    with PLANNERS[planner]:
        return {call.name: call.plan(gpu) for call in calls}


def report(program, gpu):
    calls = random.Random(0).sample(program(), DRAWN)
    shared_plans = plans_of(calls, "shared", gpu)
    tuned_plans = plans_of(calls, "tuned", gpu)
    precompile([*shared_plans.values(), *tuned_plans.values()])
    shared_total = tuned_total = 0
    changed = []
    for call in calls:
        shared, tuned = microseconds(call)
        shared_total += shared
        tuned_total += tuned
        if shared_plans[call.name].launches != tuned_plans[call.name].launches:
            changed.append((shared / tuned, f"{call.name}: {shared:.1f} and {tuned:.1f} µs"))
    _, worst = max(changed)
    ratio = shared_total / tuned_total
    print(f"| {program.__name__} | {ratio:.3f} | {len(changed)} of {DRAWN} | {worst} |", flush=True)


if __name__ == "__main__":
    print(
        "| Program | Shared / tuned | Plans that differ | The worst of those |\n|---|--:|--:|---|"
    )
    with torch.cuda.stream(torch.cuda.Stream()):
        for program in (decoding, attention_training):
            report(program, driver.gpu_of(0))
