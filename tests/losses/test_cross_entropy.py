"""Cross entropy against the reference, which `test_torch` holds to PyTorch's."""

import numpy as np
import pytest

from ..operations.test_values import INF, f32
from ..reference import FLOATS, logits
from ..targets import SIMULATED
from ..tiers import case

WEIGHT = 0.1 + abs(logits(45, seed=1))
TARGETS = np.array([[0, 44], [-100, 17]])
OPTIONS = [
    (FLOATS[1], {}),
    (FLOATS[2], {"reduction": "sum", "weight": WEIGHT, "softcap": 2.0}),
    (FLOATS[2], {"reduction": "none", "label_smoothing": 1.0, "temperature": 0.4}),
    (FLOATS[3], {"weight": WEIGHT, "label_smoothing": 0.2}),
]


@pytest.mark.parametrize(
    ("dtype", "options", "axis"),
    [
        case(*each, axis, quick=n % 2 == axis % 2)
        for n, each in enumerate(OPTIONS)
        for axis in (1, 2)
    ],
)
def test_options(target, dtype, options, axis):
    x = np.ascontiguousarray(np.moveaxis(logits((2, 2, 45), dtype), -1, axis))
    assert target.check("cross_entropy", x, TARGETS, axis=axis, **options).dtype == dtype


def test_a_long_row(target, longest):
    x = logits((2, longest(9001)))
    target.check("cross_entropy", x, np.array([0, x.shape[1] - 1]), reduction="none")


def test_special_values(target):
    x = f32([[0, -30], [0, -INF], [0, -INF], [np.nan, 0]])
    losses = target.call("cross_entropy", x, np.array([0, 0, 1, -100]), reduction="none")
    np.testing.assert_allclose(losses, [9.357623e-14, 0, INF, 0], rtol=2e-5)


def test_a_mean_of_nothing_is_nan(target):
    x = logits((2, 2, 45), FLOATS[1])
    assert np.isnan(target.call("cross_entropy", x, np.full((2, 2), 3), ignore_index=3))
    assert np.isnan(target.call("cross_entropy", x[:0], TARGETS[:0]))


def test_the_loss_goes_to_out(target):
    out = np.zeros((), np.float64)
    assert target.check("cross_entropy", logits((2, 2, 45)), TARGETS, out=out) is out


def test_values_that_a_gpu_cannot_check_spoil_their_row(target, monkeypatch):
    if target.name == "cpu" or SIMULATED:
        monkeypatch.setattr("numba_softmax._runtime.host.check_host_values", lambda *_: None)
    x, targets = logits((8, 45)), np.array([45, -1, 2**62, 1, 1, 1, 1, 1])
    temperature = f32([1, 1, 1, 0, -1, 1e-40, 2e38, 1])[:, None]
    losses = target.call("cross_entropy", x, targets, temperature=temperature, reduction="none")
    assert np.isnan(losses).tolist() == [True] * 7 + [False]


WHERE = np.arange(4 * 45).reshape(2, 2, 45) % 7 != 3
WHERE[0, 1] = False
PROBABILITIES = np.exp(logits((2, 2, 45), seed=2)) / 300  # They need not sum to 1.


@pytest.mark.parametrize("targets", [TARGETS, PROBABILITIES], ids=["indices", "probabilities"])
@pytest.mark.parametrize(
    "options",
    [
        case({"z_loss": 0.1, "label_smoothing": 0.2, "weight": WEIGHT, "where": WHERE}, quick=True),
        case({"z_loss": 0.1, "softcap": 3.0, "temperature": 0.6}, quick=False),
        case({"where": WHERE}, quick=False),
        case({"label_smoothing": 0.3, "reduction": "mean"}, quick=False),
    ],
)
def test_probabilities_z_loss_and_hidden_classes(target, targets, options):
    x = logits((2, 2, 45))
    if "where" in options:
        x[~WHERE] = np.nan
    target.check("cross_entropy", x, targets, **{"reduction": "none"} | options)


@pytest.mark.exhaustive
def test_probabilities_along_columns_and_where_they_are_zero(target):
    x = logits((45, 20))
    probabilities = np.exp(logits((45, 20), np.float16, seed=2) / 4)
    x[3], probabilities[3] = -INF, 0
    assert np.isfinite(target.check("cross_entropy", x, probabilities, axis=0))


@pytest.mark.exhaustive
def test_smoothing_over_logits_at_the_lowest_finite_value(target):
    x = np.array([[0, *[np.finfo(np.float32).min] * 3]], np.float32)
    target.check("cross_entropy", x, np.array([0]), label_smoothing=0.1)


@pytest.mark.parametrize("dtype", [case(np.float32, quick=True), case(np.float64, quick=False)])
def test_a_mean_of_losses_whose_sum_overflows(target, dtype):
    x = np.tile(np.array([0, *[np.finfo(dtype).min] * 3], dtype), (20, 1))
    loss = target.call("cross_entropy", x, np.zeros(20, np.int64), label_smoothing=0.2)
    tolerance = 2e-5 if dtype is np.float32 else 1e-12
    np.testing.assert_allclose(loss, 0.15 * float(np.finfo(dtype).max), rtol=tolerance)
