"""Numba picks the simulator as it is imported, so those tests get a process of their own."""

import subprocess
import sys
from pathlib import Path

import pytest

from .targets import SIMULATED, SIMULATOR
from .tiers import exhaustive


@pytest.mark.skipif(SIMULATED, reason="this process is the simulator's")
@pytest.mark.parametrize("tier", ["not exhaustive", exhaustive("exhaustive")])
def test_the_kernels_in_the_simulator(tier):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-m",
        tier,
        Path(__file__).with_name("kernels"),
    ]
    process = subprocess.run(command, env=SIMULATOR, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-10000:] + process.stderr
    assert "skipped" not in process.stdout
