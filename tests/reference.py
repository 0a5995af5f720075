"""Inputs for the tests, and `numba_softmax.testing` by a function's name."""

import ml_dtypes
import numpy as np

import numba_softmax as ns
from numba_softmax import testing

FORWARD = ("softmax", "log_softmax", "logsumexp")
BACKWARD = ("softmax_backward", "log_softmax_backward")
FLOATS = (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)


def logits(shape, dtype=np.float32, seed=0):
    """Return random logits with a few outliers, so that a lost or doubled element shows."""
    rng = np.random.default_rng(seed)
    values = rng.normal(0, 2, shape) + 9 * (rng.random(shape) < 0.01)
    return np.asarray(values).astype(dtype)


def operands(name, shape, dtype=np.float32, axis=-1):
    x = logits(shape, dtype)
    if name in FORWARD:
        return (x,)
    y = exact(name.removesuffix("_backward"), x, axis=axis)
    return logits(shape, dtype, seed=1), y.astype(np.float64).astype(dtype)


def exact(name, *inputs, **options):
    return np.asarray(testing.reference(getattr(ns, name), *inputs, **options))


def assert_right(actual, name, *inputs, **options):
    testing.assert_close(actual, testing.reference(getattr(ns, name), *inputs, **options))
    assert name != "softmax" or not (actual > 1).any()
