"""The command's timing of a call on arrays that are already on the GPU."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

REPEATS = 50


def time_on_gpu(call: Callable[[Any, Any], object], *arrays: Any) -> float:
    """Return the seconds for each of many calls in a row, on GPU copies of gapless `arrays`."""
    from .target import cuda

    def upload(array: Any) -> Any:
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
