"""Device time of the teaching kernels, beside the ceiling and the tuned kernels."""

from importlib import import_module

import pytest

from .cases import LADDER, LATER_STEPS
from .machines import needs_gpu

pytestmark = needs_gpu
torch = pytest.importorskip("torch", reason="the peer and the references are PyTorch's")

from .buffers import Buffers, ceiling, checked_timer, our_timer  # noqa: E402


def step_timer(rig, buffers, name):
    from numba_softmax.device import cuda

    launch = import_module(f"numba_softmax.ladder.{name}").launch

    def call(x, out):
        arrays = (cuda.as_cuda_array(each, sync=False) for each in (x, out))
        launch(*arrays, cuda.external_stream(rig.stream))
        return out

    return checked_timer(rig, buffers, name, call)


def test_the_steps_for_short_rows(rig, race, publish):
    """Under `ncu`, this also gives each step's instructions, issue slots and occupancy."""
    from numba_softmax.ladder import STEPS

    buffers = Buffers(LADDER)
    timers = {f"`{s}`": step_timer(rig, buffers, s) for s in STEPS if s not in LATER_STEPS}
    times = race(
        timers | {"the tuned kernel": our_timer(rig, buffers), "ceiling": ceiling(rig, buffers)}
    )
    of_copy, first = times.pop("ceiling"), times["`thread_per_row`"]
    for name, time in times.items():
        cells = {"Step": name, "Time (µs)": 1e6 * time, "Efficiency": of_copy / time}
        cells["Speed-up over the first step"] = first / time
        publish("ladder", cells, rig.device)


@pytest.mark.parametrize("name", LATER_STEPS)
def test_a_step_for_long_rows_or_columns(rig, race, publish, name):
    case = LATER_STEPS[name]
    buffers = Buffers(case)
    of_torch, _ = rig.timer(lambda x, out: torch.softmax(x, case.axis), buffers.sets)
    times = race(
        {
            "The step": step_timer(rig, buffers, name),
            "PyTorch": of_torch,
            "The tuned kernel": our_timer(rig, buffers),
            "ceiling": ceiling(rig, buffers),
        }
    )
    microseconds = {each: round(1e6 * time, 2) for each, time in times.items()}
    of_copy = times.pop("ceiling")
    cells = {"Step": f"`{name}`", "Case": str(case)}
    cells |= {each: of_copy / time for each, time in times.items()}
    publish("ladder, long rows and columns", cells, rig.device, microseconds=microseconds)
