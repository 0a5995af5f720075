"""Tests of `numba_softmax/_ragged/`."""
