import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from .targets import SIMULATED, SIMULATOR, TARGETS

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


@pytest.fixture(params=TARGETS, ids=lambda target: target.name)
def target(request):
    return request.param


@pytest.fixture(scope="session")
def simulator_process():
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
    with subprocess.Popen(command, env=SIMULATOR, **pipes) as process:
        yield process
        process.terminate()


@pytest.fixture(scope="session", autouse=True)
def head_start(request):
    """Let the simulator's tests run beside the others, unless pytest-xdist is sharing them out."""
    wanted = any("simulator_process" in item.fixturenames for item in request.session.items)
    if wanted and not SIMULATED and not hasattr(request.config, "workerinput"):
        request.getfixturevalue("simulator_process")
