"""Tests of `numba_softmax/_api/`."""
