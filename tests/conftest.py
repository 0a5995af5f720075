import gc
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from .targets import KERNEL_TARGETS, SIMULATED, SIMULATOR, TARGETS

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # Compiling and simulating make short-lived objects by the million.
if SIMULATED and hasattr(os, "nice"):
    os.nice(5)  # The main process has the longer queue of tests.

QUICK_KERNELS = 3  # Of the seven kernel targets, for each case.


@pytest.fixture(params=TARGETS, ids=lambda target: target.name)
def target(request):
    return request.param


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each case runs on a few kernels in the quick tier, and on the others in the exhaustive one.

    The kernels take turns, so that every test with some cases reaches all of them.
    """
    cases_so_far = Counter()
    for item in items:
        target = getattr(item, "callspec", SimpleNamespace(params={})).params.get("target")
        if target in KERNEL_TARGETS:
            turn = KERNEL_TARGETS.index(target) + QUICK_KERNELS * cases_so_far[item.path, target]
            cases_so_far[item.path, target] += 1
            if turn % len(KERNEL_TARGETS) >= QUICK_KERNELS:
                item.add_marker(pytest.mark.exhaustive)


@pytest.fixture(scope="session")
def simulator_processes(request):
    """For each tier that this run has, a process that runs those of the tests under `kernels`."""
    tiers = [item.callspec.params["tier"] for item in wanting_the_simulator(request)]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-n",
        "auto",
        Path(__file__).with_name("kernels"),
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = {
        tier: subprocess.Popen([*command, "-m", tier], env=SIMULATOR, **pipes) for tier in tiers
    }
    yield processes
    for process in processes.values():
        with process:
            process.terminate()


@pytest.fixture(scope="session", autouse=True)
def head_start(request):
    """Let the simulator's tests run beside the others, unless pytest-xdist is sharing them out."""
    if not SIMULATED and not hasattr(request.config, "workerinput"):
        request.getfixturevalue("simulator_processes")


def wanting_the_simulator(request):
    return [item for item in request.session.items if "simulator_processes" in item.fixturenames]


@pytest.fixture
def compile_for(monkeypatch):
    """Return a function that gives the kernel compiler, aimed at a GPU that need not be here."""
    pytest.importorskip("cuda.core", reason="needs the cu12 or cu13 extra")
    from numba_softmax._cuda import compile

    def aim_at(gpu):  # Numba asks the current GPU what to compile device functions for.
        device = SimpleNamespace(compute_capability=gpu.capability)
        monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
        return compile

    return aim_at
