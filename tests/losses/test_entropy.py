"""The entropy of a row's softmax, on every target."""

import numpy as np
import pytest

import numba_softmax as ns

from ..reference import logits
from ..tiers import exhaustive

INF = np.inf
NAN = np.nan


@pytest.mark.parametrize("dtype", ["float32", exhaustive("float64")])
@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 203), 1), ((2, 9001), 1), exhaustive((70, 20), 0)]
)
def test_flat_and_peaked_rows(target, shape, axis, dtype):
    x = logits(shape).astype(dtype)
    if target.name != "cpu":
        x = x[:, :1001].copy()
    x[1, -7] = x.max() + 40
    assert target.check("entropy", x, axis=axis).dtype == dtype


def test_known_and_special_rows(target):
    lowest = np.finfo(np.float32).min
    rows, expected = zip(
        (np.log([0.1, 0.4, 0.2, 0.3]), 1.2798542),
        ([0, -INF, 0, -INF], np.log(2)),
        ([0, -30, -INF, -INF], 2.9008631e-12),
        ([0, -90, -INF, -INF], 7.4565515e-38),
        ([lowest, -lowest, 0, -INF], 0),
        ([lowest] * 4, np.log(4)),
        ([0, NAN, 1, 2], NAN),
        ([0, INF, 1, 2], NAN),
        ([-INF] * 4, NAN),
        strict=True,
    )
    result = target.call("entropy", np.array(rows, np.float32))
    np.testing.assert_allclose(result, expected, rtol=2e-5)
    assert not np.signbit(result[:6]).any()


def test_options_and_half_precision(target):
    x = logits((4, 203)).astype(np.float16)
    where = np.arange(x.size).reshape(x.shape) % 3 > 0
    x[0, 0] = NAN  # Hidden.
    x[2] = NAN
    where[3] = False
    options = {"softcap": 5.0, "temperature": 0.5}
    result = target.check("entropy", x, where=where, **options)
    assert result.dtype == np.float32
    np.testing.assert_array_equal(result[2:], [NAN, 0])


@pytest.mark.exhaustive
def test_masked_array_and_out():
    x = np.ma.array([[0, 9, 0], [1, 2, 3], [-INF] * 3], mask=[[0, 1, 0], [1, 1, 1], [0, 0, 0]])
    out = np.empty(3, np.float32)
    assert ns.entropy(x, out=out, device="cpu") is out
    np.testing.assert_allclose(out, [np.log(2), 0, 0], rtol=2e-5)
