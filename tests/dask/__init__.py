"""Tests of `numba_softmax/dask.py`."""
