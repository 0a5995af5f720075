"""Tests of `numba_softmax/_losses/`."""
