"""Tests of `numba_softmax/device.py`."""
