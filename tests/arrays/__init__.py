"""Tests of `numba_softmax/_arrays/`."""
