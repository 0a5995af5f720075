"""Eight teaching kernels, from the plainest softmax towards the tuned ones. Each is one file here.

`STEPS[name](x, axis=-1)` is the softmax of a matrix along either axis, in float32. It needs a GPU,
or `NUMBA_ENABLE_CUDASIM=1`. A GPU array gives a Numba array, and any other a NumPy array.
`source(name)` is a step's file, to copy and change.

>>> from numba_softmax import ladder
>>> "shfl_xor_sync" in ladder.source("warp_shuffle")
True
"""

import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from .._arrays.adapters import as_numpy, gpu_library
from .._arrays.library import Library
from .._arrays.views import unmasked
from .._cuda import presence
from .._options.table import check_type
from .._support.dtypes import Array, name_of

__all__ = ["STEPS", "source"]

presence.require_numba_cuda(__name__)

_NAMES = (
    "thread_per_row",
    "shared_memory",
    "warp_shuffle",
    "warps_per_block",
    "rows_per_warp",
    "block_in_registers",
    "online",
    "strided",
)


def _step(name: str, x: Array, axis: int = -1) -> Array:
    """Call a step's own `softmax`, which takes only a plain matrix of float32."""
    library = gpu_library(x)
    x = _gpu_matrix(x, library) if library else _host_matrix(x)
    if x.ndim != 2:
        raise ValueError(f"x must have two axes, rows and their elements; it has shape {x.shape}")
    presence.require(name)
    step = import_module(f".{name}", __name__)
    with warnings.catch_warnings(action="ignore"):  # Numba finds fault with small grids.
        return step.softmax(x, axis)


def _host_matrix(x: Array) -> Array:
    matrix = as_numpy("x", unmasked(x), "x")
    check_type("x", matrix.dtype.name)
    matrix = matrix.astype(np.float32, "C")
    if np.ma.isMaskedArray(x):
        matrix[np.ma.getmaskarray(x)] = -np.inf
    return matrix


def _gpu_matrix(x: Array, library: Library) -> Array:
    from .._cuda.arch import cuda

    if (dtype := name_of(library.dtype("x", x))) != "float32":
        raise TypeError(f"x must hold float32 if it is on a GPU; it holds {dtype}")
    return x if hasattr(x, "copy_to_host") else cuda.as_cuda_array(x)


def source(name: str) -> str:
    """Return the text of a step's file, which runs by itself wherever it is copied to.

    >>> Path("mine.py").write_text(source("strided"))  # doctest: +SKIP
    """
    if name not in _NAMES:
        raise ValueError(f"name must be one of {', '.join(_NAMES)}; got {name!r}")
    return Path(__file__).with_name(f"{name}.py").read_text()


STEPS: dict[str, Callable[..., Array]] = {name: partial(_step, name) for name in _NAMES}
