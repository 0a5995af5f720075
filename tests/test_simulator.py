"""Numba picks the simulator as it is imported, so those tests get a process of their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from .targets import SIMULATED

SIMULATOR = {**os.environ, "NUMBA_ENABLE_CUDASIM": "1"}


@pytest.mark.skipif(SIMULATED, reason="this process is the simulator's")
def test_the_kernels_in_the_simulator():
    command = [sys.executable, "-m", "pytest", "-q", "-n", "2", Path(__file__).with_name("kernels")]
    outcome = subprocess.run(command, env=SIMULATOR, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stdout[-8000:] + outcome.stderr[-2000:]
    assert "skipped" not in outcome.stdout
