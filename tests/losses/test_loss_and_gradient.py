"""The loss and gradient, against the reference, which `test_training` holds to differences."""

import numpy as np
import pytest

from ..operations.test_values import INF, NAN, f32
from ..reference import FLOATS, assert_right, logits
from ..tiers import case, exhaustive
from .test_cross_entropy import PROBABILITIES, TARGETS, WEIGHT, WHERE

NAME = "cross_entropy_and_gradient"
EVERYTHING = {"weight": WEIGHT, "label_smoothing": 0.2, "z_loss": 0.1, "softcap": 3.0}
EVERYTHING |= {"temperature": 0.6, "where": WHERE | (np.arange(45) == 44)}


def check(target, x, targets, out=None, dtype=None, **options):
    before = x.copy()
    loss, gradient = target.call(NAME, x, targets, out=out, dtype=dtype, **options)
    assert_right((loss, gradient), NAME, before, targets, **options)
    return loss, gradient


@pytest.mark.parametrize(
    ("dtype", "targets", "options"),
    [
        case(FLOATS[1], TARGETS, {}, quick=True),
        exhaustive(FLOATS[2], TARGETS, EVERYTHING | {"reduction": "none"}),
        exhaustive(FLOATS[3], TARGETS, {"weight": WEIGHT}),
        exhaustive(FLOATS[2], PROBABILITIES, EVERYTHING),
    ],
)
def test_options(target, dtype, targets, options):
    loss, gradient = check(target, logits((2, 2, 45), dtype), targets, **options)
    assert loss.dtype == gradient.dtype == dtype


@pytest.mark.exhaustive
def test_a_long_row_in_place(target, longest):
    x = logits((2, longest(9001) - 1))
    assert check(target, x, np.array([0, x.shape[1] - 1]), out=x, softcap=9.0)[1] is x


@pytest.mark.exhaustive
def test_columns_of_an_odd_width_in_place(target):
    x, targets = logits((45, 7), FLOATS[0]), np.arange(7) * 7
    loss, _ = check(target, x, targets, out=x, dtype=np.float32, axis=0, reduction="sum")
    assert loss.dtype == np.float32


@pytest.mark.exhaustive
def test_special_values(target):
    x = f32([[0, -30], [0, -INF], [0, -INF], [NAN, 0], [INF, 0], [-INF, -INF]])
    losses, gradient = target.call(NAME, x, np.array([0, 0, 1, -100, 1, 0]), reduction="none")
    tiny = 9.357623e-14
    np.testing.assert_allclose(losses, [tiny, 0, INF, 0, NAN, NAN], rtol=2e-5)
    expected = [[-tiny, tiny], [0, 0], [1, -1], [0, 0], [NAN, NAN], [NAN, NAN]]
    np.testing.assert_allclose(gradient, expected, rtol=2e-5)
