"""The fused options, in pairs, and the right values that they promise."""

from itertools import combinations

import numpy as np
import pytest

from ..reference import FLOATS, FORWARD, logits
from ..tiers import case, exhaustive
from .test_layouts import misaligned
from .test_values import INF, NAN, f32

SHAPE = (2, 2, 44)
OPTIONS = {
    "scale": -0.7,
    "softcap": 3.0,
    "bias": logits((2, 1, 44), seed=1),
    "where": logits((2, 44), seed=2) > -1,
    "causal": True,
    "temperature": f32([[0.3], [1.7]]),
    "sinks": f32([[[4]], [[-1]]]),
}
# Every pair compiles anew, so the quick tier has a few in which each option appears.
PAIRS = [
    case(FORWARD[n % 3], pair, quick=n in (2, 7, 15, 20), id="-".join(pair))
    for n, pair in enumerate(combinations(OPTIONS, 2))
]


@pytest.mark.parametrize(("function", "pair"), PAIRS)
def test_pairs(target, function, pair):
    target.check(function, logits(SHAPE), **{name: OPTIONS[name] for name in pair})


@pytest.mark.parametrize(
    ("function", "dtype"),
    [case(*each, quick=each[0] == "softmax") for each in zip(FORWARD, FLOATS[1:], strict=True)],
)
def test_all_at_once_on_odd_misaligned_rows(target, function, dtype):
    options = {**OPTIONS, "bias": misaligned(logits((2, 203), dtype, seed=1), 3)}
    options["where"] = logits(203, seed=2) > -1
    target.check(function, misaligned(logits((2, 2, 203), dtype), 1), **options)


@pytest.mark.exhaustive
def test_a_bias_whose_heads_are_innermost_in_memory(target):
    bias = logits((3, 70, 2), seed=1).transpose(2, 0, 1)
    target.check("softmax", logits((2, 2, 3, 70)), bias=bias, causal=True)


def test_a_wide_bias_on_halves(target):
    target.check("softmax", logits((2, 64), np.float16), bias=logits(64, np.float64, seed=1))


def test_options_on_other_axes(target):
    options = {"temperature": f32([0.5, 1, 2, 3])[:, None], "sinks": f32([[1], [2], [3], [4]])}
    target.check("softmax", logits((3, 4, 5)), axis=(0, 2), bias=logits((3, 1, 1)), **options)


def test_causal_aligns_the_last_query_with_the_last_key(target):
    y = target.call("softmax", np.zeros((2, 3), np.float32), causal=True)
    np.testing.assert_allclose(y, [[0.5, 0.5, 0], [1 / 3] * 3], rtol=2e-5)
    y = target.check("softmax", np.asfortranarray(logits((8, 3))), causal=True)
    assert not y[:5].any()


def test_what_is_hidden_has_no_effect(target):
    x, where = f32([[1, NAN, 2], [1, INF, 2]]), np.array([True, False, True])
    expected = f32([[0.26894142, 0, 0.73105858]] * 2)
    np.testing.assert_allclose(target.call("softmax", x, where=where), expected, rtol=2e-5)
    y = target.call("softmax", np.ma.masked_invalid(x))
    assert type(y) is np.ndarray
    np.testing.assert_allclose(y, expected, rtol=2e-5)


@pytest.mark.parametrize(("function", "value"), [*zip(FORWARD, [0, -INF, -INF], strict=True)])
def test_rows_with_nothing_to_see(target, function, value):
    x, where = np.full((4, 70), -INF, np.float32), np.ones((4, 70), bool)
    x[1], where[1], x[2, 50], x[3] = NAN, False, NAN, 0
    result = target.check(function, x, where=where)
    assert (result[:2] == value).all()
    assert np.isnan(result[2]).all()


@pytest.mark.parametrize("function", FORWARD)
def test_sinks_far_from_the_row(target, function):
    x = f32([[-INF, -INF], [-INF, -INF], [0, 1], [0, 1], [0, 1]])
    target.check(function, x, sinks=f32([[5], [-INF], [-INF], [300], [-300]]))


def test_each_head_has_its_own_sink(target):
    y = target.call("softmax", np.zeros((2, 3, 4), np.float32), sinks=f32([[[0]], [[np.log(12)]]]))
    np.testing.assert_allclose(y[:, 0, 0], [0.2, 0.0625], rtol=2e-5)
    assert (y == y[:, :1, :1]).all()


def test_a_sink_joins_a_long_row_once(target, longest):
    x = np.zeros(longest(9000), np.float32)
    y = target.call("softmax", x, sinks=f32([np.log(x.size)]))
    np.testing.assert_allclose(y, 0.5 / x.size, rtol=2e-5)


@pytest.mark.parametrize("temperature", [1e-4, 1e-50])
def test_low_temperatures(target, temperature):
    x = f32([[37.3, -5, 1], [3e38, -3e38, 3e38]])
    y = target.call("softmax", x, scale=0.9, temperature=temperature)
    assert y.tolist() == [[1, 0, 0], [0.5, 0, 0.5]]


def test_a_low_temperature_costs_no_accuracy(target):
    target.check("softmax", 37 + 1e-3 * logits(300), temperature=1e-3)


def test_alpha_and_beta(target):
    x, out = logits((2, 203)), np.full((2, 203), NAN, np.float32)
    y = target.call("softmax", x, alpha=3.0, out=out).copy()
    np.testing.assert_allclose(y.sum(-1), 3, rtol=2e-5)
    np.testing.assert_allclose(
        target.call("softmax", x, alpha=-1, beta=2, out=out), y * 5 / 3, 2e-5
    )


@pytest.mark.parametrize("dtype", [np.float32, exhaustive(np.float64)])
def test_weights(target, dtype):
    x, b = logits((2, 203), dtype), abs(logits(203, dtype, seed=1))
    x[:, 5], b[5] = NAN, 0
    target.check("logsumexp", x, b=b)
    target.check("logsumexp", x[0], b=np.stack([b, 1e-20 * b]))


def test_weights_of_one_keep_the_accuracy_near_zero(target):
    result = target.call("logsumexp", f32([0, -30]), b=f32([1, 1]))
    assert result == pytest.approx(9.357623e-14, rel=2e-5, abs=0)


@pytest.mark.parametrize(
    ("x", "b", "expected"),
    [
        ([0, -710.0], [1e-305, 1e5], -698.464977),
        ([-700, -700, -700.5], [1e308] * 3, 10.154229),
        (f32([0, -90]), f32([1e-37, 1e5]), -78.485854),
        (f32([-80, -80, -80]), f32([3e38, 3e38, -1e38]), 9.107671),
    ],
)
def test_weights_at_the_ends_of_the_range(target, x, b, expected):
    result = target.check("logsumexp", np.asarray(x), b=np.asarray(b))
    assert result == pytest.approx(expected, rel=2e-6)


def test_signs(target):
    x = f32([[0, 1], [0, 1], [1, 1], [NAN, 1], [3, 4], [INF, 0]])
    b = f32([[-1, 1], [1, -1], [2, -2], [1, 1], [0, 0], [-1, 1]])
    size, sign = target.call("logsumexp", x, b=b, return_sign=True)
    np.testing.assert_allclose(size, [np.log(np.e - 1)] * 2 + [-INF, NAN, -INF, INF], rtol=2e-5)
    np.testing.assert_array_equal(sign, f32([1, -1, 0, NAN, 0, -1]), strict=True)
    np.testing.assert_array_equal(target.call("logsumexp", x, b=b), np.where(sign < 0, NAN, size))
