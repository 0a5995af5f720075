"""Tests of `numba_softmax/_cuda/`."""
