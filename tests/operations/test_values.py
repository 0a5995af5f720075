"""The table of right values. Each row stands for a kind of fault."""

import numpy as np
import pytest

from ..reference import BACKWARD, FLOATS, FORWARD, operands
from ..tiers import case

INF, NAN, LOWEST = np.inf, np.nan, np.finfo(np.float32).min


def f32(values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        ("softmax", [-INF, -INF], [NAN, NAN]),
        ("log_softmax", [-INF, -INF], [NAN, NAN]),
        ("logsumexp", [-INF, -INF], -INF),
        ("softmax", [1, INF, 2], [NAN] * 3),
        ("log_softmax", [1, INF, 2], [NAN] * 3),
        ("logsumexp", [[1, INF, 2], [INF, INF, 0]], [INF, INF]),
        ("softmax", [3e9, 3e9], [0.5, 0.5]),
        ("softmax", [LOWEST] * 4, [0.25] * 4),
        ("softmax", [LOWEST, -LOWEST], [0, 1]),
        ("log_softmax", [0, -30], [-9.357623e-14, -30]),
        ("logsumexp", [0, -30], 9.357623e-14),
        ("softmax", [3], [1]),
        ("log_softmax", [3], [0]),
        ("logsumexp", [3], 3),
        ("softmax", 3, 1),
        ("log_softmax", 3, 0),
        ("logsumexp", 3, 3),
        ("softmax", np.zeros((2, 0)), np.zeros((2, 0))),
        ("softmax", np.zeros((0, 3)), np.zeros((0, 3))),
        ("logsumexp", np.zeros((2, 0)), [-INF, -INF]),
        ("logsumexp", np.zeros((0, 3)), []),
    ],
)
def test_small_rows(target, function, x, expected):
    np.testing.assert_allclose(target.call(function, f32(x)), f32(expected), rtol=2e-5, strict=True)


@pytest.mark.parametrize("function", FORWARD)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_values_spoil_their_own_row_only(target, function, dtype):
    x = np.zeros((6, 300), dtype)
    x[0, 170] = x[1, 0] = NAN
    x[1, 1:] = x[2] = x[3, :-1] = -INF
    x[4, [7, 299]] = INF
    result = target.check(function, x)
    assert np.isnan(result[:2]).all()
    assert np.isfinite(result[5]).all()


@pytest.mark.parametrize("place", [0, 0.37, 1])
def test_two_finite_logits_among_minus_infinities(target, longest, place):
    x = np.full(longest(40000), -INF, np.float32)
    at = int(place * (x.size - 2))
    x[at : at + 2] = 0, 1
    y = target.call("softmax", x)
    np.testing.assert_allclose(y[at : at + 2], [0.26894142, 0.73105858], rtol=2e-5)
    assert np.count_nonzero(y) == 2


@pytest.mark.parametrize("axis", [0, 1])
def test_many_small_terms_are_not_lost(target, longest, axis):
    x = np.full((longest(16385), 2), -17, np.float32)
    x[0] = 0
    y = target.check("softmax", x if axis == 0 else x.T.copy(), axis=axis)
    assert y[0, 0] == pytest.approx(1 / (1 + (len(x) - 1) * np.exp(-17)), rel=2e-5)


def test_a_maximum_that_keeps_rising(target, longest):
    target.check("softmax", np.linspace(-20, 20, longest(9001), dtype=np.float32))


def test_halves_are_summed_in_float32(target, longest):
    x = np.zeros(longest(70000), np.float16)
    assert target.check("softmax", x)[0] == np.float16(1 / x.size)
    assert target.check("logsumexp", x) == np.float16(np.log(x.size))


def test_the_last_element_of_an_odd_row_counts(target, longest):
    x = np.zeros((longest(70002) - 1), np.float32)
    x[-1] = 10
    assert target.check("softmax", x)[-1] == pytest.approx(
        1 / (1 + (x.size - 1) * np.exp(-10)), rel=2e-5
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int64, np.bool_])
def test_integers_give_float64(target, dtype):
    y = target.call("softmax", np.array([0, 1] * 9, dtype))
    assert y.dtype == np.float64
    np.testing.assert_allclose(9 * y[:2], [0.26894142, 0.73105858], rtol=1e-7)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        case(function, dtype, quick=function in FORWARD or dtype in FLOATS[1:3])
        for function in FORWARD + BACKWARD
        for dtype in FLOATS
    ],
)
def test_every_operation_in_every_type(target, function, dtype):
    options = {"scale": -0.7} if function in BACKWARD else {}
    assert target.check(function, *operands(function, (2, 203), dtype), **options).dtype == dtype


@pytest.mark.parametrize(("source", "result"), [(1, 2), (2, 0), (3, 1), (0, 3)])
def test_dtype_sets_the_result_and_the_precision(target, source, result):
    x = operands("softmax", (2, 203), FLOATS[source])
    assert target.check("softmax", *x, dtype=FLOATS[result]).dtype == FLOATS[result]


@pytest.mark.parametrize("function", ["softmax", "log_softmax"])
def test_float64_logits_that_differ_only_in_their_low_words(target, function):
    """A warp compares the two words of a float64 in turn, and negative numbers sort in reverse."""
    steps = np.random.default_rng(0).integers(0, 100, (1, 600))  # The highest is tied.
    x = np.array([[2.0**40], [-(2.0**40)]]) + 900 * steps + 1024
    target.check(function, x)
