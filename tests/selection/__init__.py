"""Tests of `numba_softmax/_selection/`."""
