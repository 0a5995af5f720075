"""How options may be given, and the errors for those that cannot work."""

import numpy as np
import pytest
import scipy.special

import numba_softmax as ns

from ..reference import assert_right, logits
from ..targets import Target, extra_memory, needs_gpu

X, KEEP = logits((3, 5)), np.array([True, False, True, True, True])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"scale": np.nan}, ValueError, "scale must be finite"),
        ({"scale": X}, TypeError, "scale must be a real number"),
        ({"softcap": 0}, ValueError, "softcap must be above 0"),
        ({"bias": np.zeros(3)}, ValueError, r"bias has shape \(3,\).*broadcast to \(3, 5\)"),
        ({"bias": np.zeros((2, 3, 5))}, ValueError, "bias has shape"),
        ({"bias": KEEP}, TypeError, "boolean mask goes in where"),
        ({"where": X}, TypeError, "where must hold booleans"),
        ({"where": 1}, TypeError, "where must hold booleans"),
        ({"causal": True, "axis": 0}, ValueError, "causal needs .* axis to be the last"),
        ({"causal": KEEP}, TypeError, "causal must be True or False"),
        ({"temperature": 0}, ValueError, "temperature must be above 0"),
        ({"temperature": [[1], [np.nan], [1]]}, ValueError, "temperature must be above 0"),
        ({"temperature": np.ones(3)}, ValueError, r"temperature has shape .* to \(3, 1\)"),
        ({"temperature": "hot"}, TypeError, "temperature must hold"),
        ({"temperature": np.ma.masked_all((3, 1))}, TypeError, "temperature has masked elements"),
        ({"sinks": np.ones(5)}, ValueError, r"sinks has shape \(5,\)"),
        ({"alpha": None}, TypeError, "alpha must be a real number"),
        ({"beta": 1, "out": None}, ValueError, "beta is 1.0, which adds to out, but out is None"),
    ],
)
def test_a_refused_option_is_named_and_nothing_is_written(options, error, message):
    out = np.zeros_like(X)
    with pytest.raises(error, match=message):
        ns.softmax(X, **{"out": out, **options})
    assert not out.any()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"targets": [0, 5, 1]}, ValueError, "targets holds 5, which is neither one of the 5"),
        ({"targets": [0, -1, 1]}, ValueError, "targets holds -1"),
        ({"targets": [0.0, 1, 1]}, TypeError, "targets must hold integers"),
        ({"targets": [[0], [1], [1]]}, ValueError, r"targets has shape .* have shape \(3,\)"),
        ({"targets": 1}, ValueError, r"targets has shape \(\)"),
        ({"weight": np.ones(3)}, ValueError, "weight has shape .* one value for each class"),
        ({"weight": 2}, ValueError, "weight has shape"),
        ({"ignore_index": 0.5}, TypeError, "ignore_index must be an integer"),
        ({"label_smoothing": 1.5}, ValueError, "label_smoothing must be from 0 to 1"),
        ({"reduction": "max"}, ValueError, "reduction must be"),
        ({"axis": None}, TypeError, "axis must be one integer"),
        ({"x": 1.0, "targets": 0}, ValueError, "x has no axes"),
        ({"out": np.zeros(3)}, ValueError, r"out has shape \(3,\), but the result has shape \(\)"),
        ({"dtype": "float32"}, TypeError, "dtype is float32, but out holds float64"),
    ],
)
def test_refusals_of_cross_entropy(options, error, message):
    out = np.zeros(())
    with pytest.raises(error, match=message):
        ns.cross_entropy(**{"x": X, "targets": [0, 1, 2], "out": out, **options})
    assert not out


def test_other_ways_to_hold_an_option():
    expected = ns.softmax(X, where=KEEP)
    for where in (
        KEEP.tolist(),
        np.repeat(KEEP, 2)[::-2][::-1],
        np.ma.array([True] * 5, mask=~KEEP),
    ):
        np.testing.assert_array_equal(ns.softmax(X, where=where), expected)
    masked = np.ma.array(X, mask=np.broadcast_to(np.arange(5) == 0, X.shape))
    assert_right(ns.softmax(masked, where=KEEP), "softmax", masked, where=KEEP)
    assert not ns.softmax(np.ma.array(X - np.inf)).any()


def test_targets_as_a_number_or_masked():
    assert_right(ns.cross_entropy(X[0], 3), "cross_entropy", X[0], 3)
    masked = np.ma.array([1, 99, 2], np.uint8, mask=[False, True, False])
    assert_right(ns.cross_entropy(X, masked), "cross_entropy", X, [1, -100, 2])


def test_weights_and_signs_are_scipys():
    x, b = logits((4, 1, 9)), logits((3, 9), seed=1)
    ours = ns.logsumexp(x, -1, b=b, return_sign=True, keepdims=True)
    theirs = scipy.special.logsumexp(x.astype(np.float64), -1, b, keepdims=True, return_sign=True)
    np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-5)
    with pytest.raises(ValueError, match=r"b has shape \(2,\), which does not broadcast"):
        ns.logsumexp(x, b=[1, 2])


def test_the_sink_of_an_empty_row():
    assert ns.logsumexp(X[:2, :0], sinks=X[:2, :1]).tolist() == X[:2, 0].tolist()


def test_a_broadcast_option_is_not_expanded(monkeypatch):
    monkeypatch.setattr(
        "numba_softmax._support.threads.available", lambda: 1
    )  # Others would need workspaces.
    x, out = np.zeros((2, 1000, 1000), np.float32)
    bias = np.broadcast_to(np.arange(1000, dtype=">f4") % 7, x.shape)
    assert extra_memory(lambda: ns.softmax(x, bias=bias, out=out)) < x.nbytes / 20
    assert_right(out[-1], "softmax", x[-1], bias=bias[-1])


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("softmax", {"temperature": 2e38}, r"temperature must have a size of at most 3.323e\+35"),
        ("softmax", {"temperature": np.float32([[1], [2e38], [1]])}, "temperature .* at most"),
        ("softmax", {"temperature": [[1], [1e-50], [1]]}, "temperature .* at least 1.175e-38"),
        ("log_softmax", {"temperature": 1e-40}, "temperature .* at least"),
        ("softmax", {"scale": -1e39}, "scale .* at most"),
        ("softmax", {"scale": 1e-50}, "scale .* at least"),
        ("softmax", {"softcap": 1e39}, "softcap .* at most"),
        ("softmax", {"alpha": 1e39}, "alpha .* at most"),
        ("logsumexp", {"b": [0, 1, -1e-50, 1, 1]}, "b .* at least .* got -1e-50"),
        ("logsumexp", {"b": [0, np.inf, 1e300, 1, 1]}, r"b .* at most .* got 1e\+300"),
        ("cross_entropy", {"targets": [0, 1, 2], "weight": [1e39] * 5}, "weight .* at most"),
        ("sample", {"uniform": 0.5, "temperature": [[0], [1e39], [1]]}, "temperature .* at most"),
    ],
)
def test_an_option_that_float32_cannot_work_with_is_refused(function, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(ns, function)(X, **options)


@pytest.mark.exhaustive
def test_the_highest_temperature_is_right_for_logits_whose_gap_overflows():
    for dtype in (np.float32, np.float64):
        largest = float(np.finfo(dtype).max)
        x = np.array([[-largest, largest], [-largest / 1024, largest / 1024]], dtype)
        y = ns.softmax(x, temperature=largest / 1024)
        np.testing.assert_allclose(y, [[0, 1], scipy.special.softmax([-1, 1])], rtol=2e-5)
    wide = ns.softmax([-2e38, 2e38], temperature=2e38)
    np.testing.assert_allclose(wide, scipy.special.softmax([-1, 1]), rtol=1e-12)


@needs_gpu
def test_a_number_is_checked_for_arrays_on_a_gpu_too():
    with pytest.raises(ValueError, match="temperature must have a size of at most"):
        Target("auto").call("softmax", X, temperature=2e38)
