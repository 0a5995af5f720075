import gc
import os
import signal
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

from numba_softmax._runtime import replay

from .targets import KERNEL_TARGETS, SIMULATED, TARGETS

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # Compiling and simulating make short-lived objects by the million.
if SIMULATED and "PYTEST_XDIST_WORKER" in os.environ and hasattr(os, "sched_setaffinity"):
    # Simulated threads pass the GIL to each other all the time, which is quickest on one core.
    cores = sorted(os.sched_getaffinity(0))
    worker = int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw"))
    os.sched_setaffinity(0, {cores[worker % len(cores)]})

QUICK_KERNELS = 2  # Of the seven kernel targets, for each case.
# In these files nearly every case makes the CPU path compile, so it too gets only some of them.
CPU_TAKES_TURNS = {
    "test_options.py": 4,
    "test_cross_entropy.py": 3,
    "test_divergences.py": 3,
    "test_log_prob.py": 3,
}


@pytest.fixture(autouse=True)
def no_call_is_replayed_from_another_test():
    """Tests change the planner's numbers, and a replay would keep to the earlier plan."""
    replay.recipes.clear()


@pytest.fixture(params=TARGETS, ids=lambda target: target.name)
def target(request):
    return request.param


def is_for_this_process(item):
    """What needs the simulator is not skipped: `test_simulator.py` runs it in another process."""
    if item.get_closest_marker("simulator"):
        return SIMULATED
    return bool(KERNEL_TARGETS) or not item.get_closest_marker("kernels")


def pytest_terminal_summary(terminalreporter):
    skips = terminalreporter.stats.get("skipped", [])
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skips)
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"{count} skipped: {reason}")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each case runs on a few targets in the quick tier, and on the others in the exhaustive one.

    The targets take turns, so that every test with some cases reaches all of them.
    """
    items[:] = filter(is_for_this_process, items)
    cases_so_far = Counter()
    for item in items:
        target = item.callspec.params.get("target") if hasattr(item, "callspec") else None
        if target is None or item.get_closest_marker("exhaustive"):
            continue
        number = cases_so_far[item.path, target]
        cases_so_far[item.path, target] += 1
        if target in KERNEL_TARGETS:
            turn = KERNEL_TARGETS.index(target) + QUICK_KERNELS * number
            is_quick = turn % len(KERNEL_TARGETS) < QUICK_KERNELS
        else:
            is_quick = number % CPU_TAKES_TURNS.get(item.path.name, 1) == 0
            is_quick &= item.path.name != "test_hard_selections.py"  # Each case compiles for long.
        if not is_quick:
            item.add_marker(pytest.mark.exhaustive)


@pytest.fixture
def ctrl_c():
    """Make Ctrl-C raise, which it does not in a job that a script has put in the background."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
