"""Tests of `numba_softmax/_support/`."""
