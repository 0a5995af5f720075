"""Tests of `numba_softmax/_options/`."""
