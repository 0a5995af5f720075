"""How long some programs wait for the compiler, with an empty cache. It needs no GPU."""

import logging
import logging.handlers
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from numba_softmax import special
from numba_softmax._cuda.cache import cubin_for
from tests.plans import HOPPER

from . import changing_shapes
from .machines import CPU


def decoding():
    compile_for_an_h100(changing_shapes.decoding())


def attention_training():
    compile_for_an_h100(changing_shapes.attention_training())


def compile_for_an_h100(calls):
    for call in calls:
        for launch in call.plan(HOPPER).launches:
            cubin_for(launch.config)


def special_on_small_arrays():
    """Three functions, each on five arrays of two types."""
    call_special([((100,), None), ((64, 10), 1), ((4, 1000), 1), ((50, 20), 0), ((4, 5, 6), 1)])


def special_on_large_arrays():
    """The same, on arrays that need threads and both orders of the loops."""
    shapes = [(10**5,), (9999, 10), (99, 999), (99, 999), (9, 99, 99)]
    call_special(list(zip(shapes, [None, 1, 0, 1, 1], strict=True)))


def call_special(cases):
    for function in (special.softmax, special.log_softmax, special.logsumexp):
        for n, (shape, axis) in enumerate(cases):
            function(np.zeros(shape, np.float32 if n % 2 else np.float64), axis)
            call_ends.append(time.perf_counter())


call_ends = []


def measure(program):
    log = logging.handlers.BufferingHandler(capacity=10**6)
    logging.getLogger("numba_softmax").addHandler(log)
    logging.getLogger("numba_softmax").setLevel(logging.INFO)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NUMBA_SOFTMAX_CACHE_DIR"] = folder
        start = time.perf_counter()
        program()
    seconds = [record.args[1] for record in log.buffer]
    first = call_ends[0] - start if call_ends else seconds[0]
    return len(seconds), first, sum(seconds)


PROGRAMS = {
    "CPU: three functions of `special`, each on five small arrays of two types": (
        special_on_small_arrays
    ),
    "CPU: the same on arrays that need threads and both orders of the loops": (
        special_on_large_arrays
    ),
    "H100: decoding, bf16 `(4, 32, 1, n)` with `scale`, for n from 1 to 8192": decoding,
    "H100: 1000 steps of attention training, bf16 `(1 to 16, 12, n, n)` with `scale`, `causal` and "
    "`where`, for n from 8 to 1024": attention_training,
}


@pytest.mark.parametrize("label", PROGRAMS, ids=lambda label: PROGRAMS[label].__name__)
def test_compiles(race, publish, label):
    if label.startswith("H100"):
        pytest.importorskip("cuda.core", reason="needs the cu12 or cu13 extra")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as new_process:
        count, first, total = new_process.submit(measure, PROGRAMS[label]).result()
    race({"ours": lambda: total}, rounds=1)
    cells = {"Program": label, "Compiles": count, "First call, s": first, "All compiles, s": total}
    publish("compiles", cells, CPU)
