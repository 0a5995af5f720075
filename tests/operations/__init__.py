"""Tests of `numba_softmax/_operations/`."""
