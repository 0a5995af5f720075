"""Our own other ways through a case: each kernel when it is forced, and the teaching ladder.

`python -m benchmarks.variants` runs each step of the ladder once, for a profiler.
"""

from contextlib import suppress
from functools import partial

import torch

import numba_softmax as ns
from numba_softmax import ladder

from .cases import LADDER


def of(case, x):
    """Return functions of an input and a buffer for the result, by name."""
    if case.group == "ladder":
        return {name: partial(_step, name) for name in ladder.STEPS}
    forced = {}
    for kernel in ns.KERNELS if (case.group, case.dtype) == ("lengths", "float32") else ():
        with suppress(ValueError):  # It cannot serve the length.
            ns.explain(x, kernel=kernel)
            forced[kernel] = partial(_forced, kernel)
    return forced


def _forced(kernel, x, out):
    return ns.softmax(x, out=out, kernel=kernel)


def _step(name, x, out):
    from numba_softmax._cuda.arch import cuda

    kernel, blocks, threads = ladder._launch(name, x.shape)
    stream = cuda.external_stream(torch.cuda.current_stream().cuda_stream)
    kernel[blocks, threads, stream](*(cuda.as_cuda_array(each, sync=False) for each in (x, out)))
    return out


if __name__ == "__main__":
    logits, result = torch.randn(2, *LADDER.shape, device="cuda")
    for call in (*of(LADDER, logits).values(), partial(_forced, None)):
        call(logits, result)
    torch.cuda.synchronize()
