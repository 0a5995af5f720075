"""Numba picks the simulator as it is imported, so those tests get a process of their own."""

import pytest

from .targets import SIMULATED


@pytest.mark.skipif(SIMULATED, reason="this process is the simulator's")
def test_the_kernels_in_the_simulator(simulator_process):
    output = simulator_process.communicate()[0]
    assert simulator_process.returncode == 0, output[-10000:]
    assert "skipped" not in output
