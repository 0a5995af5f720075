"""`numba_softmax.bench`: what it checks, marks and shows. No test depends on a speed."""

import sys

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax import bench, testing
from numba_softmax.bench import _timers

from .reference import logits
from .targets import needs_gpu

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
    assert timings.wrong == {"does nothing"}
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


def test_bad_arguments():
    with pytest.raises(TypeError, match="functions must be a dict"):
        bench.compare([ns.softmax], X)
    with pytest.raises(TypeError, match=r"functions\['a'\] must be a function"):
        bench.compare({"a": X}, X)
    with pytest.raises(ValueError, match="nothing to time"):
        bench.compare({"a": ns.softmax}, X[:0])
    with pytest.raises(ValueError, match="x is on the host"):
        bench.tune(X)


def test_a_long_run_shows_its_progress_at_a_prompt(monkeypatch, capsys):
    monkeypatch.setattr(_timers, "QUIET_SECONDS", -1)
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
@pytest.mark.filterwarnings("ignore:.*under-utilization")
def test_a_users_kernel_is_captured_only_on_the_arrays_stream():
    from numba_softmax.device import cuda
    from numba_softmax.ladder._kernels import warp_shuffle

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
