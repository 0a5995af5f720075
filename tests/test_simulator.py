"""Numba picks the simulator as it is imported, so those tests get a process of their own."""

import pytest

from .targets import SIMULATED
from .tiers import exhaustive


@pytest.mark.skipif(SIMULATED, reason="this process is the simulator's")
@pytest.mark.parametrize("tier", ["not exhaustive", exhaustive("exhaustive")])
def test_the_kernels_in_the_simulator(simulator_processes, tier):
    output = simulator_processes[tier].communicate()[0]
    assert simulator_processes[tier].returncode == 0, output[-10000:]
    assert "skipped" not in output
