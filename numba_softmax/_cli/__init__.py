"""The `numba-softmax` command."""
