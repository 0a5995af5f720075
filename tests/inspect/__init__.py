"""Tests of `numba_softmax/_inspect/`."""
