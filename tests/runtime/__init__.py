"""Tests of `numba_softmax/_runtime/`."""
