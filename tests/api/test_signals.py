"""Signal handlers that raise, as for Ctrl-C or a timeout, and handlers that call the package."""

import os
import signal
import subprocess
import sys

import pytest

from ..targets import needs_gpu
from ..tiers import exhaustive

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs SIGALRM")

# A fault here is a crash, so each case has a process of its own.
START = """
import signal, sys, time, numpy as np, numba_softmax as ns
from numba_softmax._cpu import table
table.CPU_JOB = 2**16  # Python then has many turns in a small call.
x = np.random.default_rng(0).standard_normal((128, 2**14), np.float32)
targets, flat, halves = np.arange(128), x.ravel(), [0, x.size // 2, x.size]
FAMILIES = {
    "rows": lambda out: ns.softmax(x, out=out, device="cpu"),
    "columns": lambda out: ns.softmax(x, 0, out=out, device="cpu"),
    "one row in parts": lambda out: ns.softmax(x, None, out=out, device="cpu"),
    "a loss": lambda out: ns.cross_entropy(x, targets, reduction="none", out=out, device="cpu"),
    "a divergence": lambda out: ns.js_divergence(x, x[::-1], out=out, device="cpu"),
    "a filter": lambda out: ns.softmax(x, top_k=9, out=out, device="cpu"),
    "a draw": lambda out: ns.sample(x, 0.5, out=out, device="cpu"),
    "ragged": lambda out: ns.segment_softmax(flat, halves, out=out, device="cpu"),
    "ragged columns": lambda out: ns.segment_softmax(x, [0, 9, 128], out=out, device="cpu"),
    "a small call": lambda out: ns.softmax(x[:2, :9], temperature=0.7, out=out, device="cpu"),
    "a short trip": lambda out: ns.softmax(x[:4, :256], out=out, device="cuda"),
    "a trip in chunks": lambda out: ns.softmax(x, out=out, device="cuda"),
    "a trip of one row": lambda out: ns.softmax(np.tile(flat, 2), out=out, device="cuda"),
}
call = FAMILIES[sys.argv[1]]
"""
QUICK = ("rows", "ragged", "a small call")
SLOW = (
    "columns",
    "one row in parts",
    "a loss",
    "a divergence",
    "a filter",
    "a draw",
    "ragged columns",
)
TRIPS = ("a short trip", "a trip in chunks", "a trip of one row")
each_family = pytest.mark.parametrize(
    "family",
    [*QUICK, *map(exhaustive, SLOW), *(pytest.param(each, marks=needs_gpu) for each in TRIPS)],
)


def run(script, family, **variables):
    environment = {**os.environ, "NUMBA_NUM_THREADS": "4", **variables}
    command = [sys.executable, "-c", START + script, family]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert process.returncode == 0, process.stderr


@each_family
def test_an_exception_from_a_handler_ends_the_call_and_nothing_is_written_afterwards(family):
    script = """
def stop(number, frame):
    raise (TimeoutError, SystemExit, KeyboardInterrupt)[ended % 3]
signal.signal(signal.SIGALRM, stop)
expected, rng = call(None), np.random.default_rng(0)
for ended in range(200):
    out = np.empty_like(expected)
    try:
        signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 3e-3))
        while True:
            call(None if ended % 2 else out)  # A new result is freed as the exception passes.
    except (TimeoutError, SystemExit, KeyboardInterrupt):
        out[...] = 7
    time.sleep(0.002)
    assert (out == 7).all()
assert np.array_equal(call(None), expected)
"""
    run(script, family)


@each_family
def test_a_handler_that_makes_a_call_in_the_middle_of_another(family):
    script = """
expected, inner = call(None), []
signal.signal(signal.SIGALRM, lambda *_: inner.append(np.array_equal(call(None), expected)))
for count in range(20):
    signal.setitimer(signal.ITIMER_REAL, 1e-4 * (count + 1))
    while len(inner) == count:
        assert np.array_equal(call(None), expected)
assert all(inner)
"""
    run(script, family)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seconds", [0.02, 0.15, 0.6, 1.5])
def test_a_timeout_during_the_first_call(seconds, tmp_path):
    script = f"""
def stop(number, frame):
    raise TimeoutError
signal.signal(signal.SIGALRM, stop)
try:
    signal.setitimer(signal.ITIMER_REAL, {seconds})
    while True:
        call(None)
except TimeoutError:
    assert np.allclose(call(None).sum(1), 1)
"""
    run(script, "rows", NUMBA_SOFTMAX_CACHE_DIR=str(tmp_path))


def test_what_the_system_does_for_a_signal_is_left_as_it_was():
    script = """
import faulthandler, tempfile
signal.signal(signal.SIGTERM, lambda *_: None)
faulthandler.register(signal.SIGTERM, file := tempfile.TemporaryFile(), chain=True)
call(None)
signal.raise_signal(signal.SIGTERM)
assert file.tell()
"""
    run(script, "rows")
