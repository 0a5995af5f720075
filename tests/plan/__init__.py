"""Tests of `numba_softmax/_plan/`."""
