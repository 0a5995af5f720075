"""Tests of `numba_softmax/testing/`."""
