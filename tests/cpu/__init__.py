"""Tests of `numba_softmax/_cpu/`."""
