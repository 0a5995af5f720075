"""The device time that it costs to use one compiled kernel for many small shapes.

Calls are drawn from the programs whose compiles `test_compiles.py` counts. Each is timed with its
own plan, "shared", and with the plan that is tuned for its length alone.
"""

import random
from contextlib import nullcontext
from functools import partial
from unittest import mock

import pytest

from numba_softmax._inspect.ahead import fill_cache
from numba_softmax._plan import table
from numba_softmax._runtime import dispatch
from numba_softmax._runtime.prepared import gpu_of, prepare
from numba_softmax.bench._timers import take_turns

from .changing_shapes import attention_training, decoding
from .machines import needs_gpu

pytestmark = needs_gpu
torch = pytest.importorskip("torch")

DRAWN = 300
CALLS_IN_A_GRAPH = 20
# The planner shares kernels only up to these row counts, so at 0 it never does.
LIMITS = ("FEW_ROWS_PER_SM", "FEW_ATTENTION_ROWS_PER_SM", "SOME_ATTENTION_ROWS_PER_SM")
PLANNERS = {
    "shared": nullcontext(),
    "tuned": mock.patch.multiple(table, **dict.fromkeys(LIMITS, 0)),
}


def compile_on_every_core(calls):
    plans = []
    for planner in PLANNERS.values():
        with planner:
            plans += [call.plan(gpu_of(0)) for call in calls]
    fill_cache(launch.config for plan in plans for launch in plan.launches)


def seconds(rig, call):
    """Return the call's time with each planner."""
    count = 2 if call.operation == "softmax" else 3  # The inputs, and then `out`.
    arrays = tuple(
        torch.rand(call.shape, dtype=torch.bfloat16, device="cuda") for _ in range(count)
    )
    options = dict(call.options)
    if "where" in options:
        options["where"] = torch.rand(options["where"].shape, device="cuda") < 0.9
    run, timers = partial(dispatch.call, call.operation, arrays, -1, options), {}
    for name, planner in PLANNERS.items():
        prepare.cache_clear()  # It has the plan of the other planner.
        with planner:
            timers[name] = rig.timer(run, [()] * CALLS_IN_A_GRAPH)[0]
    times = take_turns(timers, rounds=3)
    rig.kept.clear()
    return times


@pytest.mark.parametrize("program", [decoding, attention_training])
def test_shared_kernels(rig, race, publish, program):
    calls = random.Random(0).sample(program(), DRAWN)
    compile_on_every_core(calls)
    times = {call.name: seconds(rig, call) for call in calls}
    totals = race({each: partial(sum, [t[each] for t in times.values()]) for each in PLANNERS}, 1)
    worst = max(times, key=lambda name: times[name]["shared"] / times[name]["tuned"])
    cells = {
        "Program": program.__name__,
        "Shared / tuned": totals["shared"] / totals["tuned"],
        "The worst call": worst,
        "That call, shared (µs)": 1e6 * times[worst]["shared"],
        "That call, tuned (µs)": 1e6 * times[worst]["tuned"],
    }
    publish("shared kernels", cells, rig.device)
