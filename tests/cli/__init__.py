"""Tests of `numba_softmax/_cli/`."""
