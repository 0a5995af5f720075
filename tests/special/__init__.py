"""Tests of `numba_softmax/special/`."""
