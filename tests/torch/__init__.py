"""Tests of `numba_softmax/torch/`."""
