"""How long some programs wait for the compiler, with an empty cache. It needs no GPU.

python -m benchmarks.compiles
"""

import logging
import logging.handlers
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from numba_softmax import special
from numba_softmax._cuda.cache import cubin_for
from tests.plans import HOPPER

from . import changing_shapes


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
    return f"| {program.__name__} | {len(seconds)} | {first:.1f} | {sum(seconds):.1f} |"


if __name__ == "__main__":
    print("| Program | Compiles | First call, s | All compiles, s |\n|---|--:|--:|--:|")
    for program in (special_on_small_arrays, special_on_large_arrays, decoding, attention_training):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as new_process:
            print(new_process.submit(measure, program).result(), flush=True)
