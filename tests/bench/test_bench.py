"""`numba_softmax.bench`: what it checks, marks and shows. No test depends on a speed."""

import sys
from dataclasses import make_dataclass
from unittest.mock import Mock

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax import bench, testing
from numba_softmax.bench import _timers

from ..reference import logits
from ..targets import needs_gpu

X = logits((64, 1000))


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(_timers, "ROUND_SECONDS", 1e-4)
    monkeypatch.setattr(_timers, "ROTATED_BYTES", 2e6)


def refuse(x):
    raise ValueError("<b>no</b>")


def test_wrong_and_failing_entries_are_marked_and_never_best():
    x = X.copy()
    entries = {"raises": refuse, "<i>$ours": ns.softmax, "does nothing": lambda x: x}
    entries |= {"returns nothing": lambda x: None, "in place": lambda x: ns.softmax(x, out=x)}
    assert not bench.compare({"in place": entries["in place"], "after it": ns.softmax}, x).wrong
    timings = bench.compare(entries, x)
    assert timings.best in ("<i>$ours", "in place")
    assert timings.wrong == {"raises", "does nothing", "returns nothing"}
    assert (
        set(timings.seconds) == set(timings.efficiency) == {"<i>$ours", "does nothing", "in place"}
    )
    for text in ("raised ValueError: <b>no</b>", "differs from <i>$ours", "returned None"):
        assert text in str(timings)
    assert "<b>" not in timings._repr_html_()
    assert "<i>" not in timings._repr_html_()
    np.testing.assert_array_equal(x, X)
    pytest.importorskip("matplotlib")
    assert len(timings.plot().axes[0].patches) == 3


class Later:
    """Like a JAX array, it is returned before its work is done."""

    def __init__(self, value):
        self.value, self.is_ready = value, False

    def block_until_ready(self):
        self.is_ready = True

    def __array__(self, dtype=None, copy=None):
        return self.value


NESTINGS = {
    "tuple": lambda a, b: (a, b),
    "list": lambda a, b: [a, b],
    "dict": lambda a, b: {"a": a, "b": b},
    "dataclass": make_dataclass("Pair", ["a", "b"]),
    "deep": lambda a, b: ({"a": [0.5, (a,)]}, [[b]]),
}
each_nesting = pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)


@each_nesting
def test_no_work_is_left_for_the_next_entry(nest):
    latest, was_ready = [], []

    def lazy(x):
        latest[:] = Later(x), Later(x[0])
        return nest(*latest)

    def after_it(x):
        was_ready.extend(each.is_ready for each in latest)
        return nest(x, x[0])

    entries = {"lazy": lazy, "after it": after_it, "wrong": lambda x: nest(x, x[1])}
    assert bench.compare(entries, X).notes == {
        "lazy": "",
        "after it": "",
        "wrong": "differs from lazy",
    }
    assert set(was_ready) == {True}


@each_nesting
def test_record_waits_for_every_array(nest):
    arrays = Later(X), Later(X)
    bench.record(Mock(disabled=True), lambda x: nest(*arrays), X)
    assert [each.is_ready for each in arrays] == [True, True]


def test_results_agree_in_any_order_of_keys_and_as_lists_of_rows():
    orders = {"ab": lambda x: {"a": x, "b": -x}, "ba": lambda x: {"b": -x, "a": x}}
    rows = {"array": lambda x: x, "rows": list, "numbers": np.ndarray.tolist}
    for entries in (orders, rows):
        assert not any(bench.compare(entries, X[:3]).notes.values())


@pytest.mark.exhaustive
def test_jax_arrays_in_any_pytree_are_waited_for():
    jax = pytest.importorskip("jax")
    slow, latest, was_ready = jax.jit(lambda x: jax.numpy.sort(x.T @ x)), [], []

    def lazy(x):
        latest[:] = [slow(x[:, :300])]
        return {"in a class": [jax.tree_util.Partial(print, *latest)]}

    def after_it(x):
        was_ready.append(latest[0].is_ready())
        return x

    assert "lazy" in bench.compare({"lazy": lazy, "after it": after_it}, X).seconds
    assert set(was_ready) == {True}


def test_a_peer_may_refuse_and_a_users_function_may_not(monkeypatch):
    monkeypatch.setattr("scipy.special.softmax", lambda x, axis: refuse(x))
    entries = {"ours": ns.softmax, "SciPy": bench.peers(X)["SciPy"], "mine": lambda x: 1 / 0}
    timings = bench.compare(entries, X)
    assert timings.notes["SciPy"].startswith("raised ValueError")
    assert timings.wrong == {"mine"}
    assert bench.compare({"mine": refuse}, X).wrong == {"mine"}


@pytest.mark.parametrize(
    "call",
    [
        bench.peers,
        bench.tune,
        lambda x: bench.compare({"ours": ns.softmax}, x),
        lambda x: bench.record(Mock(), ns.softmax, x),
        lambda x: testing.reference(ns.softmax, x),
        lambda x: testing.assert_close(x, x),
    ],
)
def test_a_placeholder_is_refused(call):
    with pytest.raises(TypeError, match="only explain takes one"):
        call(ns.placeholder((4, 8)))


def test_when_every_entry_fails():
    with pytest.raises(ValueError, match="no entry gave a result"):
        _ = bench.compare({"raises": refuse}, X).best


def test_each_function_gets_the_layout_that_was_given_in_several_buffers():
    x, seen = X[::-1, 1::2], []
    bench.compare({"ours": lambda x: seen.append(x) or x}, x)
    assert {(each.strides, each.ctypes.data % 16) for each in seen} == {
        (x.strides, x.ctypes.data % 16)
    }
    assert len({each.ctypes.data for each in seen}) > 3


@pytest.mark.exhaustive
@pytest.mark.parametrize("library", ["list", "numpy", "torch", "jax.numpy"])
def test_peers_agree_on_the_host(library):
    x = X.tolist() if library == "list" else pytest.importorskip(library).asarray(X)
    timings = bench.compare(bench.peers(x), x)
    assert len(timings.seconds) > 1
    assert not any(timings.notes.values())


each_function = pytest.mark.parametrize("function", [ns.softmax, ns.log_softmax, ns.logsumexp])


def assert_peers_compute(function, x, axis):
    entries = bench.peers(x, axis, function=function)
    testing.assert_close(entries["numba_softmax"](x), testing.reference(function, x, axis))
    timings = bench.compare(entries, x)
    assert len(timings.seconds) == len(entries) > 1, timings
    assert not timings.wrong, timings


@pytest.mark.exhaustive
@each_function
@pytest.mark.parametrize("axis", [0, -2, 2])
def test_peers_of_each_function_on_each_axis(function, axis):
    assert_peers_compute(function, X.reshape(8, 80, 100), axis)


def test_record_passes_arguments_on_and_rotates_the_large_ones():
    calls, small, out = [], np.ones(3), np.zeros_like(X)

    def f(x, same, small, *, out, scale):
        calls.append((x is same, id(small), out.ctypes.data))
        return np.multiply(x, scale, out=out)

    fixture = Mock(disabled=False, extra_info={}, pedantic=lambda run, rounds: [run(), run()])
    assert bench.record(fixture, f, X, X, small, out=out, scale=2) is out
    np.testing.assert_array_equal(out, 2 * X)
    assert {each[:2] for each in calls} == {(True, id(small))}
    assert len({each[2] for each in calls}) > 2
    assert fixture._timer() > 0


def test_record_times_nothing_in_the_simulator(benchmark, monkeypatch):
    monkeypatch.setattr("numba_softmax.bench._compare.SIMULATED", True)
    benchmark.disabled, f = False, Mock(return_value=X)
    with pytest.warns(UserWarning, match="bench.record timed nothing"):
        assert bench.record(benchmark, f, X) is X
    assert f.call_count == 1
    assert benchmark.stats is None


def test_bad_arguments():
    with pytest.raises(np.exceptions.AxisError, match="axis 2 is out of bounds"):
        bench.peers(X, 2)
    with pytest.raises(TypeError, match="axis must be one integer"):
        bench.peers(X, None)
    with pytest.raises(TypeError, match=r"function must be ns\.softmax, "):
        bench.peers(X, function="softmax")
    with pytest.raises(TypeError, match="f must be a function"):
        bench.record(Mock(), X, X)
    with pytest.raises(TypeError, match="functions must be a dict"):
        bench.compare([ns.softmax], X)
    with pytest.raises(TypeError, match=r"functions\['a'\] must be a function"):
        bench.compare({"a": X}, X)
    with pytest.raises(ValueError, match="nothing to time"):
        bench.compare({"a": ns.softmax}, X[:0])
    with pytest.raises(ValueError, match="x is on the host"):
        bench.tune(X)


def test_a_long_run_shows_its_progress_at_a_prompt(monkeypatch, capsys):
    monkeypatch.setattr("numba_softmax._support.progress.QUIET_SECONDS", -1)
    monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
    assert _timers.take_turns({"a": iter([3e-3, 1e-3, 2e-3]).__next__}, rounds=3) == {"a": 2e-3}
    assert "timing: 0 of 3" in capsys.readouterr().err


def on_gpu(library):
    if library == "numba":
        from numba_softmax.device import cuda

        return cuda.to_device(X)
    module = pytest.importorskip(library)
    return module.asarray(X, device="cuda") if library == "torch" else module.asarray(X)


@needs_gpu
@pytest.mark.parametrize("library", ["numba", "torch", "cupy", "jax.numpy"])
def test_peers_agree_on_a_gpu_and_are_captured(library):
    x = on_gpu(library)
    timings = bench.compare(bench.peers(x), x)
    assert len(timings.seconds) > 1
    assert not any(timings.notes.values()), timings


@needs_gpu
@each_function
@pytest.mark.parametrize("library", ["numba", "torch"])
def test_peers_of_each_function_on_a_gpus_columns(library, function):
    assert_peers_compute(function, on_gpu(library), 0)


@needs_gpu
@pytest.mark.parametrize("library", ["numba", "torch"])
def test_record_captures_a_call_with_several_arrays(library):
    fixture = Mock(disabled=False, extra_info={}, pedantic=lambda run, rounds: run())
    dy, y = on_gpu(library), ns.softmax(on_gpu(library), 0)
    result = bench.record(fixture, ns.softmax_backward, dy, y, axis=0)
    testing.assert_close(result, testing.reference(ns.softmax_backward, dy, y, axis=0))
    assert fixture.extra_info["note"] == ""
    assert fixture._timer() > 0


@needs_gpu
@pytest.mark.filterwarnings("ignore:.*under-utilization")
def test_a_users_kernel_is_captured_only_on_the_arrays_stream():
    from numba_softmax.device import cuda
    from numba_softmax.ladder.warp_shuffle import warp_shuffle

    def mine(x, stream):
        warp_shuffle[len(x), 32, stream](x, y := cuda.device_array_like(x, x.stream))
        return y

    entries = {"own": lambda x: mine(x, x.stream), "default": lambda x: mine(x, 0)}
    timings = bench.compare(entries | {"ours": ns.softmax}, on_gpu("numba"))
    assert timings.notes == {
        "own": "",
        "default": "by the clock, since no graph can hold it",
        "ours": "",
    }


@needs_gpu
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_call_that_waits_is_timed_by_the_clock(library):
    x = on_gpu(library)
    timings = bench.compare(
        {"waits": lambda x: ns.softmax(x, scale=float(x[0, 0] * 0 + 1)), "ours": ns.softmax}, x
    )
    assert timings.notes == {"waits": "by the clock, since no graph can hold it", "ours": ""}
    testing.assert_close(ns.softmax(x), testing.reference(ns.softmax, X))


@needs_gpu
def test_a_gpus_results_for_a_host_array_are_waited_for():
    torch = pytest.importorskip("torch")
    was_idle = []

    def lazy(x):
        y = torch.asarray(x, device="cuda")
        torch.cuda._sleep(10**7)
        return {"y": y}

    def after_it(x):
        was_idle.append(torch.cuda.current_stream().query())
        return {"y": x}

    assert not any(bench.compare({"lazy": lazy, "after it": after_it}, X).notes.values())
    assert set(was_idle) == {True}


@needs_gpu
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_pytorchs_work_on_another_stream_is_timed_by_the_clock():
    x = on_gpu("torch")
    import torch

    side, y = torch.cuda.Stream(), torch.empty_like(x)

    def elsewhere(_):
        with torch.cuda.stream(side):
            return torch.neg(x, out=y)

    timings = bench.compare({"elsewhere": elsewhere, "here": torch.neg}, x)
    assert timings.notes == {"elsewhere": "by the clock, since no graph can hold it", "here": ""}
