import gc
import os
import signal
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

from numba_softmax._cpu import table
from numba_softmax._runtime import host, replay
from numba_softmax._support.memo import Memo

from . import simulator, tiers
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


@pytest.fixture(autouse=True)
def no_call_is_replayed_from_another_test():
    """Tests change the planner's numbers, and a replay would keep to the earlier plan."""
    replay.recipes.clear()


@pytest.fixture(autouse=True)
def small_arrays_are_tiled_like_large_ones(request, monkeypatch):
    """In the simulator's files every array is small, and the CPU would take all along its rows."""
    if simulator.has_cases(request.path):
        monkeypatch.setattr(table, "CPU_SMALL_ELEMENTS", 0)
        monkeypatch.setattr(host, "prepared_calls", Memo(host.PreparedHostCall, 64))


@pytest.fixture(params=TARGETS, ids=lambda target: target.name)
def target(request):
    """Where the test's calls run: on the CPU path, or on one of the kernels."""
    return request.param


@pytest.fixture
def longest(request, target):
    """Return a function that cuts a length down to the most that the kernel takes.

    The simulator's quick tier also cuts it to a few thousand.
    """
    is_quick = SIMULATED and not request.node.get_closest_marker("exhaustive")

    def cut(length):
        length = min(length, 3000) if is_quick else length
        return next(n for n in (length, 32768, 1024) if n <= length and target.serves(n))

    return cut


def pytest_collect_file(file_path, parent):
    """Beside a file's own tests, collect those of its cases that run in the simulator."""
    if not SIMULATED and simulator.has_cases(file_path):
        return simulator.SimulatedFile.from_parent(parent, path=file_path)


def is_for_this_process(item):
    """What needs the simulator is left out, and not skipped: `simulator.py` runs it elsewhere."""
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
    items[:] = filter(is_for_this_process, items)
    for item in items:
        if tiers.waits_for_its_turn(item):
            item.add_marker(pytest.mark.exhaustive)


def pytest_unconfigure():
    simulator.PROCESS.close()


@pytest.fixture
def ctrl_c():
    """Make Ctrl-C raise, which it does not in a job that a script has put in the background."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
