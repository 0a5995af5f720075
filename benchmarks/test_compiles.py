"""How long some programs wait for the compiler, with an empty cache. It needs no GPU."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

import numba_softmax as ns
from numba_softmax._cuda.cache import cubin_for
from tests.plans import HOPPER

from . import changing_shapes
from .machines import CPU

ROOT = Path(ns.__file__).parents[1]
ROUNDS = 3


def run_cold(checkout, *arguments):
    """Run Python on the package in `checkout`, with an empty cache. Return what it prints."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {"NUMBA_SOFTMAX_CACHE_DIR": folder, "PYTHONPATH": str(checkout)}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.check_output(command, env=os.environ | settings, cwd=folder, text=True)


def first_calls(device):
    return lambda checkout: json.loads(run_cold(checkout, ROOT / "benchmarks/waits.py", device))


def tour(checkout):
    """The time is the processor's, over all threads and with the notebook's plots."""
    before = os.times()
    run_cold(
        checkout, "-c", "from nbclient.cli import main; main()", ROOT / "notebooks/1_tour.ipynb"
    )
    after = os.times()
    seconds = after.children_user + after.children_system
    return {"CPU: the tour notebook": seconds - before.children_user - before.children_system}


PROGRAMS = {
    "gpu": (first_calls("gpu"), "cuda.core"),
    "cpu": (first_calls("cpu"), "numba"),
    "tour": (tour, "nbclient"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_first_calls(race, publish, baseline, name):
    program, needed = PROGRAMS[name]
    pytest.importorskip(needed)
    checkouts = [ROOT, baseline] if baseline else [ROOT]
    rounds = [[program(checkout) for checkout in checkouts] for _ in range(ROUNDS)]
    race({"ours": iter([sum(each[0].values()) for each in rounds]).__next__}, rounds=1)
    for step in rounds[0][0]:
        ours, *earlier = (
            statistics.median(times[step] for times in of_checkout)
            for of_checkout in zip(*rounds, strict=True)
        )
        cells = {"Work": step, "Seconds": ours}
        if earlier:
            cells["Baseline's time / ours"] = earlier[0] / ours
        publish("compiles", cells, CPU)


CHANGING = {
    "GPU: decoding with `scale`, on every length from 1 to 8192": changing_shapes.decoding,
    "GPU: 1000 steps of attention training on changing shapes": changing_shapes.attention_training,
}


@pytest.mark.parametrize("label", CHANGING, ids=lambda label: CHANGING[label].__name__)
def test_changing_shapes(race, publish, monkeypatch, tmp_path, label):
    pytest.importorskip("cuda.core", reason="needs the cu12 or cu13 extra")
    monkeypatch.setenv("NUMBA_SOFTMAX_CACHE_DIR", str(tmp_path))
    configs = {each.config for call in CHANGING[label]() for each in call.plan(HOPPER).launches}
    start = time.perf_counter()
    for config in configs:
        cubin_for(config)
    seconds = time.perf_counter() - start
    race({"ours": lambda: seconds}, rounds=1)
    publish("compiles", {"Work": f"{label} ({len(configs)} kernels)", "Seconds": seconds}, CPU)
