"""The Kullback-Leibler and Jensen-Shannon divergences, on every target."""

import numpy as np
import pytest

from ..operations.test_values import INF, NAN, f32
from ..reference import FLOATS, logits
from ..targets import SIMULATED
from ..tiers import exhaustive

each_divergence = pytest.mark.parametrize("name", ["kl_divergence", "js_divergence"])
LOG_2 = np.log(2)


@each_divergence
@pytest.mark.parametrize("dtype", ["float32", exhaustive("float64")])
def test_far_near_and_equal_rows(target, longest, name, dtype):
    length = longest(9001) // (2 if dtype == "float32" else 4)
    x, y = logits((3, length), dtype), logits((3, length), dtype, seed=1)
    y[1] = x[1] + 1e-4 * y[1]
    y[2] = x[2]
    result = target.check(name, x, y)
    assert result[0] > 0.1
    assert result[1] >= 0
    assert result[2] == 0


@pytest.mark.exhaustive
def test_js_of_nearly_flat_rows(target, longest):
    """Small logits allow little rounding, and their logarithms are all taken near 1."""
    x, y = (logits((1, longest(9001) // 2), seed=seed) / 100 for seed in (0, 1))
    assert target.check("js_divergence", x, y) > 0


@pytest.mark.exhaustive
@pytest.mark.parametrize("half_gap", [0.06, 0.07, 0.1, 0.15])
def test_js_where_the_logarithm_changes_method(target, half_gap):
    """Both elements of a row share one logarithm, so its error does not average out."""
    x = f32(half_gap * np.linspace(1, 1.1, 4 if SIMULATED else 500)[:, None] * [1, -1])
    target.check("js_divergence", x, -x)


@each_divergence
def test_known_and_special_rows(target, name):
    x, y, kl, js = zip(
        (np.log([0.1, 0.4, 0.2, 0.3]), [0] * 4, 0.10644014, 0.02786561),
        ([0, -INF, -INF, -INF], [0, 0, -INF, -INF], LOG_2, 0.21576155),
        ([0, 0, -INF, -INF], [0, -INF, -INF, -INF], INF, 0.21576155),
        ([0, -INF, -INF, -INF], [-INF, 0, -INF, -INF], INF, LOG_2),
        ([0, -200, -INF, -INF], [-200, 0, -INF, -INF], 200, LOG_2),
        ([3e9, 3e9, 0, 0], [3e9, 3e9, 0, 0], 0, 0),
        ([0, NAN, 0, 0], [0] * 4, NAN, NAN),
        ([0] * 4, [0, INF, 0, 0], NAN, NAN),
        ([0] * 4, [-INF] * 4, NAN, NAN),
        strict=True,
    )
    result = target.call(name, f32(x), f32(y))
    np.testing.assert_allclose(result, kl if name == "kl_divergence" else js, rtol=2e-5)


@each_divergence
@pytest.mark.parametrize("axis", [1, exhaustive(0), exhaustive((0, 1))])
@pytest.mark.exhaustive
def test_options_and_different_types(target, name, axis):
    x, y = logits((20, 20), FLOATS[1]), logits((20, 20), FLOATS[0], seed=1).T
    where = np.arange(400).reshape(20, 20) % 7 != 3
    where[2] = where[:, 2] = False
    x[~where] = y[~where] = NAN
    options = {"beta": 0.1} if name == "js_divergence" else {}
    result = target.check(name, x, y, axis=axis, where=where, temperature=1.7, **options)
    assert result.dtype == np.float32


def test_logits_at_the_lowest_finite_value_do_not_overflow_the_sum(target):
    lowest = np.finfo(np.float32).min
    x, y = np.zeros(3, np.float32), np.array([0, lowest, lowest], np.float32)
    assert target.call("kl_divergence", x, y) == pytest.approx(2.2685e38, rel=1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["kl_divergence", "js_divergence"])
def test_a_soft_cap_applies_to_both_sides(target, name):
    target.check(name, logits((3, 45)), logits((3, 45), seed=1), softcap=2.0, temperature=0.7)
