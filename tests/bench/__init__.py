"""Tests of `numba_softmax/bench/`."""
