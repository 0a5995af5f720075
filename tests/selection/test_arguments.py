"""What filters, sampling and top-k refuse, and what their draws add up to."""

import ml_dtypes
import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_softmax as ns

from ..reference import exact, logits
from ..targets import needs_gpu

X = np.zeros((2, 3), np.float32)


@pytest.mark.exhaustive
def test_the_draws_follow_the_filtered_distribution():
    row, filters = logits(600, ml_dtypes.bfloat16) / 3, {"top_k": 300, "top_p": 0.9}
    uniform = np.random.default_rng(0).random(40_000)
    draws = ns.sample(np.broadcast_to(row, (len(uniform), 600)), uniform, **filters)
    counts, kept = np.bincount(draws, minlength=600), exact("softmax", row, **filters) > 0
    expected = len(uniform) * exact("softmax", row, where=kept).astype(float)
    assert not counts[~kept].any()
    assert scipy.stats.chisquare(counts[kept], expected[kept]).pvalue > 0.01


@pytest.mark.exhaustive
@settings(max_examples=300)
@given(
    values=st.lists(st.floats(-(2.0**120), 2.0**120, width=32), min_size=1, max_size=12),
    places=st.lists(st.integers(0, 11), min_size=1, max_size=600),
    top_k=st.integers(1, 600),
)
def test_top_k_keeps_what_a_sort_keeps_on_any_values(values, places, top_k):
    x = np.float32(values).take(places, mode="wrap")
    is_kept = ns.log_softmax(x, top_k=top_k) > -np.inf
    np.testing.assert_array_equal(is_kept, exact("log_softmax", x, top_k=top_k) > -np.inf)


@pytest.mark.exhaustive
def test_lists_masks_and_empty_arrays():
    x = np.ma.array([[5, 9, 1], [1, 2, 3]], mask=[[0, 1, 0], [1, 1, 1]])
    assert ns.sample(x, [0.5, 0.5]).tolist() == [0, -1]
    assert ns.sample(np.zeros((2, 0)), 0.5).tolist() == [-1, -1]
    assert ns.sample(np.zeros((0, 2)), []).shape == (0,)
    assert ns.softmax(np.zeros((2, 0)), top_k=1).shape == (2, 0)
    values, indices = ns.softmax_top_k([0, 1, 1], 2, renormalize=True)
    assert (values.tolist(), indices.tolist()) == ([0.5, 0.5], [1, 2])


@needs_gpu
def test_settings_change_between_the_replays_of_a_graph():
    torch = pytest.importorskip("torch")
    with torch.device("cuda"), torch.cuda.stream(torch.cuda.Stream()):
        x, uniform = torch.randn(4, 50257, dtype=torch.bfloat16), torch.rand(4)
        settings = {"temperature": torch.ones(4, 1), "top_p": torch.ones(4, 1)}
        ns.sample(x, uniform, **settings)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=torch.cuda.current_stream()):
            tokens = ns.sample(x, uniform, **settings)
        for temperature, top_p in ((0.7, 0.5), (0, 1)):
            settings["temperature"].fill_(temperature)
            settings["top_p"].fill_(top_p)
            graph.replay()
            assert torch.equal(tokens, ns.sample(x, uniform, **settings))
        assert torch.equal(x.gather(1, tokens[:, None])[:, 0], x.amax(1))


def test_filters_that_are_off_give_the_plain_softmax():
    x = logits((3, 70))
    np.testing.assert_array_equal(ns.softmax(x, top_k=0, top_p=1, min_p=0), ns.softmax(x))


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (ns.softmax, {"top_p": 1.5}, ValueError, "top_p must be from 0 to 1; got 1.5"),
        (ns.softmax, {"min_p": [[0.1], [-1]]}, ValueError, "min_p must be from 0 to 1; got -1"),
        (ns.softmax, {"top_p": [[0.1], [np.nan]]}, ValueError, "top_p must be from 0 to 1"),
        (ns.softmax, {"top_k": 2.0}, TypeError, "top_k must hold integers"),
        (ns.softmax, {"top_k": [1, 2]}, ValueError, r"top_k has shape \(2,\)"),
        (ns.softmax, {"top_k": 1, "sinks": 0}, ValueError, "sinks cannot be combined"),
        (ns.log_softmax, {"top_k": 1, "axis": None}, ValueError, "work along one axis"),
        (ns.log_softmax, {"top_k": 1, "temperature": 0}, ValueError, "temperature must be above"),
        (ns.sample, {"uniform": [0, 1.0]}, ValueError, "uniform must be at least 0 and below 1"),
        (ns.sample, {"uniform": -0.1}, ValueError, "uniform must be at least 0 and below 1"),
        (ns.sample, {"uniform": [0.5]}, ValueError, r"uniform has shape \(1,\)"),
        (ns.sample, {"uniform": 0, "temperature": -1}, ValueError, "temperature must not be"),
        (ns.sample, {"uniform": 0, "out": np.zeros(2)}, TypeError, "out must hold int64"),
        (ns.softmax_top_k, {"k": 4}, ValueError, "k is 4, but x has only 3 elements"),
        (ns.softmax_top_k, {"k": 1025}, ValueError, "k must be from 1 to 1024"),
        (ns.softmax_top_k, {"k": 1.0}, TypeError, "k must be an integer"),
        (ns.softmax_top_k, {"k": 2, "out": X.copy()}, ValueError, r"result has shape \(2, 2\)"),
    ],
)
def test_refusals(function, arguments, error, message):
    with pytest.raises(error, match=message):
        function(X, **arguments)
