"""Programs that wait for the compiler. Run this file with the name of one, and an empty cache.

It prints the seconds of each step by the clock. It needs no GPU, and works with earlier versions of
the package too, so that they can be timed in the same run.
"""

import json
import sys
import time

import numpy as np

import numba_softmax as ns


def compile_for_an_h100(shape, axis=-1, **arguments):
    from numba_softmax._cuda.cache import cubin_for

    plan = ns.explain(np.empty(shape, np.float32), axis, gpu="H100", **arguments)
    for launch in plan._answer.plan.launches:
        cubin_for(launch.config)


def gpu():
    compile_for_an_h100((8, 128))
    yield "GPU: the first softmax of a process"
    for length in (197, 1000, 4096, 50257, 151936):
        compile_for_an_h100((64, length))
    yield "GPU: five more row lengths"
    for shape, axis in (((4096, 1000), 0), ((8, 3000, 21), 1), ((64, 1024, 2048), 1)):
        compile_for_an_h100(shape, axis)
    yield "GPU: three shapes of columns"
    draw = {"function": ns.sample, "uniform": np.empty(8, np.float32)}
    compile_for_an_h100((8, 50257), **draw)
    yield "GPU: a draw"
    compile_for_an_h100((8, 50257), **draw, top_k=50, top_p=0.9)
    yield "GPU: then one with top-k and top-p"


def cpu():
    x = np.random.default_rng(0).standard_normal((8, 50257), np.float32)
    ns.softmax(x)
    ns.log_softmax(x)
    ns.logsumexp(x)
    ns.softmax(x, temperature=0.7)
    ns.cross_entropy(x, np.arange(8))
    ns.entropy(x)
    ns.sample(x, np.full(8, 0.5), top_k=50, top_p=0.9)
    yield "CPU: seven first calls, from softmax to a filtered draw"


if __name__ == "__main__":
    seconds, start = {}, time.perf_counter()
    for step in {"gpu": gpu, "cpu": cpu}[sys.argv[1]]():
        seconds[step], start = time.perf_counter() - start, time.perf_counter()
    print(json.dumps(seconds))
