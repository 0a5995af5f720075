"""Numba's device arrays, which behave alike on a GPU and in the simulator."""

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax import bench, testing

from ..reference import logits
from ..tiers import exhaustive

pytestmark = pytest.mark.kernels
X = logits((3, 40))


@pytest.fixture
def cuda():
    from numba_softmax.device import cuda

    return cuda


@pytest.mark.parametrize(
    ("function", "arrays", "options"),
    [
        (ns.softmax, (X,), {"axis": 0}),
        (ns.cross_entropy, (X, np.arange(3)), {}),
        exhaustive(ns.logsumexp, (X,), {"axis": None}),
        exhaustive(ns.js_divergence, (X, logits(X.shape, seed=1)), {}),
        exhaustive(ns.sample, (X, np.float32([0.1, 0.5, 0.9])), {"top_k": 5}),
        exhaustive(ns.softmax_top_k, (X,), {"k": 2}),
        exhaustive(ns.segment_softmax, (X, np.array([0, 1, 3])), {}),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_results_are_device_arrays(cuda, function, arrays, options):
    results = function(*map(cuda.to_device, arrays), **options)
    for each in results if isinstance(results, tuple) else (results,):
        assert type(each) is type(cuda.to_device(X))
    testing.assert_close(results, testing.reference(function, *arrays, **options))


def test_a_stream_a_slice_and_out(cuda):
    stream = cuda.stream()
    x, out = cuda.to_device(X, stream), cuda.device_array((3, 20), np.float32, stream=stream)
    assert ns.softmax(x[:, ::2], out=out, stream=stream) is out
    stream.synchronize()
    testing.assert_close(out, testing.reference(ns.softmax, X[:, ::2]))


def test_what_belongs_to_the_host_is_refused(cuda):
    x = cuda.to_device(X)
    with pytest.raises(ValueError, match="bias is not on a GPU, but x is"):
        ns.softmax(x, bias=X)
    with pytest.raises(ValueError, match="bias is on a GPU, but x is not"):
        ns.softmax(X, bias=x)
    with pytest.raises(ValueError, match='device is "cpu", but x is on a GPU'):
        ns.softmax(x, device="cpu")
    with pytest.raises(ValueError, match="kernel is a plan for the CPU"):
        ns.softmax(x, kernel=ns.explain(X, device="cpu"))
    with pytest.raises(ValueError, match="out overlaps x"):
        ns.softmax(x[1:], out=x[:-1])


def test_a_bad_target_makes_a_nan_row(cuda):
    losses = ns.cross_entropy(cuda.to_device(X), cuda.to_device([0, 40, 1]), reduction="none")
    assert np.isnan(losses.copy_to_host()).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("function", "shape", "axis", "options", "count"),
    [
        (ns.softmax, (2, 300), 1, {}, 2),
        exhaustive(ns.log_softmax, (1, 2100), 1, {"temperature": 0.7}, 20),
        exhaustive(ns.logsumexp, (300, 12), 0, {}, 12),
        exhaustive(ns.softmax, (50, 9), 1, {"scale": 2.0}, 12),
        exhaustive(ns.js_divergence, (1, 2100), 1, {"y": logits((1, 2100), seed=1)}, 8),
        exhaustive(ns.softmax, (2, 200), 1, {"top_k": 3}, 3),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_a_plan_and_its_alternatives_run(cuda, function, shape, axis, options, count):
    x = cuda.to_device(logits(shape))
    options = {k: cuda.to_device(v) if k == "y" else v for k, v in options.items()}
    plan = ns.explain(x, axis, function=function, **options)
    others = plan.alternatives()
    expected = testing.reference(function, x, axis=axis, **options)
    for each in (plan, *others[:: max(len(others) // count, 1)]):
        assert ns.explain(x, axis, function=function, kernel=each, **options) == each
        testing.assert_close(function(x, axis=axis, kernel=each, **options), expected)


def test_a_plan_for_a_host_array_and_for_a_named_gpu():
    for plan in (ns.explain(X, device="cuda"), ns.explain(X, gpu="T4")):
        testing.assert_close(ns.softmax(X, kernel=plan), testing.reference(ns.softmax, X))


@pytest.mark.exhaustive
def test_tuning_gives_a_plan_that_runs(cuda):
    x = cuda.to_device(X[:1, :8].copy())
    default = ns.explain(x, scale=2.0)
    timings = bench.tune(x, scale=2.0)
    assert set(timings.seconds) == {default, *default.alternatives()}
    assert not timings.wrong
    assert "(the default)" in repr(timings)
    expected = testing.reference(ns.softmax, x, scale=2.0)
    testing.assert_close(ns.softmax(x, scale=2.0, kernel=timings.best), expected)
    assert ns.explain(x, scale=2.0) == default
