"""Tests of `numba_softmax/_autodiff/`."""
