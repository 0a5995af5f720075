"""Eight small softmax kernels to learn from, each of which adds one idea to the one before it.

Each step is one file, which you can copy and change. `source(name)` returns that file's text.
`STEPS[name](x, axis=-1)` runs the step: it returns the softmax of a matrix along either axis, in
float32.

Importing this module needs a CUDA extra or Numba's simulator, and running a step needs a GPU or the
simulator. The manual explains the steps in :doc:`/docs/ladder`.

>>> from numba_softmax import ladder
>>> list(ladder.STEPS)[:3]
['thread_per_row', 'shared_memory', 'warp_shuffle']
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
    """Make `x` a plain matrix of float32, which is all that a step takes, and run the step."""
    library = gpu_library(x)
    x = _gpu_matrix(x, library) if library else _host_matrix(x)
    if x.ndim != 2:
        raise ValueError(f"x must have two axes, rows and their elements; it has shape {x.shape}")
    presence.require(name)
    step = import_module(f".{name}", __name__)
    with warnings.catch_warnings(action="ignore"):  # Numba warns that small grids are slow.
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
    """Return the text of a step's file, which works by itself wherever you save it.

    Parameters
    ----------
    name : str
        A key of `STEPS`.

    Returns
    -------
    str
        The file. It holds the kernel, a function `launch(x, y, stream=0)` that launches it on two
        GPU arrays, and a function `softmax(x, axis=-1)` that allocates the result too.

    Examples
    --------
    >>> "shfl_xor_sync" in ladder.source("warp_shuffle")
    True

    Save a copy to change:

    >>> from pathlib import Path
    >>> Path("mine.py").write_text(ladder.source("strided"))  # doctest: +SKIP
    """
    if name not in _NAMES:
        raise ValueError(f"name must be one of {', '.join(_NAMES)}; got {name!r}")
    return Path(__file__).with_name(f"{name}.py").read_text()


#: The eight steps in order, as a dict from each one's name to a function `f(x, axis=-1)`.
#:
#: The function returns the softmax of the matrix `x` along either axis. The step "strided" is made
#: for axis 0, and the others for axis 1. Along its other axis, a step is right but slow.
#:
#: A host array is converted to float32, with `-inf` where it is masked, and gives a NumPy array. A
#: GPU array must be float32, and gives a Numba array. The kernel runs on a Numba array's own
#: stream. A row that is too long for the step raises a ValueError that names the limit.
#:
#: :meta hide-value:
STEPS: dict[str, Callable[..., Array]] = {name: partial(_step, name) for name in _NAMES}
