"""Tests of results. They run on the CPU path, on a GPU if there is one, and in the simulator."""
