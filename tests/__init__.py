"""The tests. `pytest` runs them all, on whatever this machine has."""
