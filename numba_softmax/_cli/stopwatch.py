"""The command's timing of a call."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

REPEATS = 50


def wall_time(call: Callable[[], object]) -> float:
    """Return the median of as many runs as fit in about a quarter of a second."""
    times: list[float] = []
    while sum(times) < 0.25 and len(times) < 100:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_on_gpu(call: Callable[..., object], *arrays: NDArray[Any]) -> float:
    """Return the seconds for each of many calls in a row, on GPU copies of contiguous `arrays`."""
    from .._cuda.arch import cuda

    def upload(array: NDArray[Any]) -> object:
        native = np.array(array, array.dtype.newbyteorder("="), order="K", ndmin=1)
        memory = cuda.to_device(native.ravel("K").view(np.uint8)).gpu_data
        return cuda.devicearray.DeviceNDArray(
            native.shape, native.strides, native.dtype, gpu_data=memory
        )

    copies = [upload(array) for array in arrays]
    call(*copies)
    cuda.synchronize()
    start = time.perf_counter()
    for _ in range(REPEATS):
        call(*copies)
    cuda.synchronize()
    return (time.perf_counter() - start) / REPEATS
