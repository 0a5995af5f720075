"""Rows that defeat selection's guesses. The results must be those of a sort all the same."""

import numpy as np
import pytest

from numba_softmax._selection.maths.arrays import MAX_PICK_CANDIDATES, MAX_RUNS, RUN

from ..reference import FLOATS, exact, logits
from ..targets import SIMULATED, TARGETS
from ..tiers import case
from .test_sampling import check_sample

pytestmark = pytest.mark.parametrize(
    "target",
    [each for each in TARGETS if each.name in ("cpu", "auto", "online")],
    ids=lambda t: t.name,
)
LENGTH = MAX_PICK_CANDIDATES + 301 if SIMULATED else 50257


def hard_rows(length, dtype):
    rng, index = np.random.default_rng(0), np.arange(length)
    z = 3 * rng.standard_normal(length)
    hidden = rng.random(length) > 12 / length
    rows = {
        "peaked": z,
        "flat": z / 3000,
        "all tied": np.full(length, -2.5),
        "tied under a few": np.where(hidden, 1, 5 + abs(z)),
        "a few values": np.round(z / 4),
        "rising": np.sort(z),
        "falling": np.sort(z)[::-1],
        "mostly hidden": np.where(hidden, -np.inf, z),
        "mostly at the lowest": np.where(hidden, float(np.finfo(np.float16).min), z),
        "largest in one run": np.where(index // RUN == 3, 20 + z, z),
        "largest in one lane": np.where(index % RUN == 5, 20 + z, z),
        "ever closer to zero": -(2.0 ** -(rng.random(length) * 14)),
    }
    return list(rows), np.stack(list(rows.values())).astype(dtype)


def rows_for(dtype, turn):
    """The simulator is slow, so there the cases take turns with the rows."""
    _, x = hard_rows(LENGTH, dtype)
    return x[turn::4] if SIMULATED else x


def each_type(*settings):
    cases = [(dtype, each) for dtype in FLOATS[1:] for each in settings]
    cases = [(turn % 4, *each) for turn, each in enumerate(cases)]
    return pytest.mark.parametrize(
        ("turn", "dtype", "setting"),
        [case(*each, quick=each[1] == np.float32 and not SIMULATED) for each in cases],
    )


@each_type(20, 300, 1024)
def test_the_largest(target, turn, dtype, setting):
    target.check("softmax_top_k", rows_for(dtype, turn), k=setting, log=True)


@each_type(50, 2100)
def test_top_k_keeps_exactly_what_a_sort_does(target, turn, dtype, setting):
    x = rows_for(dtype, turn)
    kept = target.call("log_softmax", x, top_k=setting, dtype=FLOATS[2 + (dtype == np.float64)])
    np.testing.assert_array_equal(kept > -np.inf, exact("log_softmax", x, top_k=setting) > -np.inf)


@each_type({"top_p": 0.9}, {"top_p": 0.3, "top_k": 2100}, {"top_p": 0.9999, "top_k": 0})
def test_top_p_keeps_the_fewest_that_reach_it(target, turn, dtype, setting):
    """Rounding may move the boundary with the running probability, and no further."""
    x = rows_for(dtype, turn)
    wide = FLOATS[2 + (dtype == np.float64)]
    kept = target.call("log_softmax", x, dtype=wide, **setting) > -np.inf
    slack = 16 * np.finfo(wide).eps
    fewest, most = (
        exact("log_softmax", x, **setting | {"top_p": setting["top_p"] + each}) > -np.inf
        for each in (-slack, slack)
    )
    assert (fewest <= kept).all()
    assert (kept <= most).all()


@each_type({}, {"top_k": 50, "top_p": 0.87}, {"top_p": 0.87}, {"min_p": 0.02}, {"top_k": 2100})
def test_the_draw_is_the_first_past_uniform(target, turn, dtype, setting):
    x = rows_for(dtype, turn)
    uniform = np.random.default_rng(2).random(len(x))
    wide = FLOATS[2 + (dtype == np.float64)]
    indices, log_p = target.call("sample", x, uniform, return_log_prob=True, **setting)
    expected = target.call("log_softmax", x, dtype=wide, **setting).astype(np.longdouble)
    running, rows = np.exp(expected).cumsum(-1), np.arange(len(x))
    slack = 64 * np.finfo(wide).eps
    np.testing.assert_allclose(log_p, expected[rows, indices], rtol=slack)
    assert (running[rows, indices] > uniform - slack).all()
    assert (running[rows, indices] - np.exp(expected[rows, indices]) <= uniform + slack).all()


@pytest.mark.exhaustive
def test_more_logits_than_there_is_room_for_at_every_scale(target):
    """Each histogram leaves nearly all in one bin, so the band is found by halving."""
    scales = 4 if SIMULATED else 10
    x = np.append(-(1e4 ** -np.arange(scales)), -1e-40 * np.random.default_rng(0).random(LENGTH))
    target.check("softmax_top_k", x[None] * 1e3, k=1024, log=True)


@pytest.mark.exhaustive
def test_a_row_so_long_that_its_runs_are_longer(target, monkeypatch):
    runs = MAX_RUNS
    if SIMULATED:
        monkeypatch.setattr("numba_softmax._selection.maths.arrays.MAX_RUNS", runs := 9)
    x = logits((1, 2 * RUN * runs + 77))
    check_sample(target, x, np.array([0.7]), top_k=40, top_p=0.9)
    target.check("softmax_top_k", np.round(x), k=5)


@pytest.mark.parametrize("experts", [case(40, quick=True), case(257, quick=False)])
def test_routing_among_neighbouring_floats(target, experts):
    """The router's keys drop a float32's last bits, which here are all that differ."""
    steps = np.random.default_rng(0).permutation(experts)
    x = np.stack([1 + steps * 2.0**-23, -1 - steps * 2.0**-23, np.where(steps % 2, -0.0, 0.0)])
    for row in x.astype(np.float32):
        target.check("softmax_top_k", row, k=5, renormalize=True)
