"""Tests of `numba_softmax/ladder/`."""
