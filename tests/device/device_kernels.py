"""Kernels as a user would write them, on `numba_softmax.device`."""

import numpy as np
from numba import cuda

from numba_softmax import device

PER_THREAD = 3


def kernel_for(holder, dtype):
    """Each thread takes its own row of `x`. It applies softmax twice, each after a logsumexp."""
    prefix = "" if holder == "thread" else f"{holder}_"
    softmax, logsumexp = (getattr(device, prefix + name) for name in ("softmax", "logsumexp"))
    real = np.dtype(dtype).type

    @cuda.jit
    def kernel(x, logsumexps):
        in_block = cuda.threadIdx.y * cuda.blockDim.x + cuda.threadIdx.x
        thread = cuda.blockIdx.x * cuda.blockDim.x * cuda.blockDim.y + in_block
        values = cuda.local.array(PER_THREAD, real)
        for i in range(PER_THREAD):
            values[i] = x[thread, i]
        for time in range(2):
            logsumexps[thread, time] = logsumexp(values)
            softmax(values)
        for i in range(PER_THREAD):
            x[thread, i] = values[i]

    return kernel


@cuda.jit
def in_place(x):
    device.softmax(x)
