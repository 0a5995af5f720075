"""Tests of `numba_softmax/jax/`."""
