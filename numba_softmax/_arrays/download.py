"""Any library's array, on any device, as a NumPy array. It may wait for the GPU."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._support.dtypes import Array
from .adapters import as_numpy, gpu_library


def to_host(array: Array, name: str = "x") -> NDArray[Any]:
    if isinstance(array, np.ndarray):
        return array
    if hasattr(array, "detach"):  # PyTorch
        array = array.detach().cpu()
    if not gpu_library(array):
        return as_numpy(name, array, name)
    if hasattr(array, "copy_to_host"):  # Numba
        return np.asarray(array.copy_to_host())
    return np.asarray(array.get(order="A") if hasattr(array, "get") else array)  # CuPy, or JAX
