"""Every function runs on the CPU in a thread with a stack of 128 KiB, as musl's threads have."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import numba_softmax as ns

from .on_a_small_stack import calls


def run(*arguments, **variables):
    process = subprocess.run(
        [sys.executable, "-m", "tests.api.on_a_small_stack", *arguments],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "NUMBA_NUM_THREADS": "3", **variables},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


def test_no_function_is_left_out():
    others = {"GPUS", "KERNELS", "explain", "has_gpu", "groups_of", "placeholder", "precompile"}
    assert {name.split()[0] for name in calls("float32", 9)} == set(ns.__all__) - others


def test_a_filter_in_float64_which_takes_the_most_memory():
    assert run("float64", "softmax with top_p") in ("compiled", "loaded")


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_function_as_it_is_compiled_and_then_from_the_disk_cache(dtype, tmp_path):
    assert run(dtype, NUMBA_SOFTMAX_CACHE_DIR=str(tmp_path)) == "compiled"
    assert run(dtype, NUMBA_SOFTMAX_CACHE_DIR=str(tmp_path)) == "loaded"
