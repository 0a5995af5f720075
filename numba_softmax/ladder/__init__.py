"""Five teaching kernels, from the plainest softmax towards the tuned one. See `_kernels.py`.

`STEPS[name](x)` is the softmax of each row of a matrix, in float32. It needs a GPU, or
`NUMBA_ENABLE_CUDASIM=1`. A GPU array gives a Numba array, and any other a NumPy array.
`source(name)` is a step's code, to copy and change.

>>> from numba_softmax import ladder
>>> "shfl_xor_sync" in ladder.source("warp_shuffle")
True
"""

import ast
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._arrays.adapters import as_numpy, gpu_library
from .._arrays.library import Library
from .._arrays.views import unmasked
from .._cuda import presence
from .._options.table import check_type
from .._support.dtypes import Array, name_of
from .._support.integers import ceil_div

__all__ = ["STEPS", "source"]

presence.require_numba_cuda(__name__)

_NAMES = ("thread_per_row", "shared_memory", "warp_shuffle", "warps_per_block", "rows_per_warp")
_MAX_BLOCKS = 1024
_LONGEST_IN_REGISTERS = 512


class _Launch(NamedTuple):
    kernel: Any
    blocks: int
    threads: tuple[int, int]


def _launch(name: str, shape: tuple[int, ...]) -> _Launch:
    if len(shape) != 2:
        raise ValueError(f"x must have two axes, rows and their elements; it has shape {shape}")
    rows, length = shape
    if name == "rows_per_warp" and length > _LONGEST_IN_REGISTERS:
        raise ValueError(
            f"x has rows of {length}, but {name} holds at most {_LONGEST_IN_REGISTERS} in registers"
        )
    presence.require(name)
    from . import _kernels as k

    warps = k.BLOCK // k.WARP
    match name:
        case "thread_per_row":
            blocks = min(ceil_div(rows, k.BLOCK), _MAX_BLOCKS)
            return _Launch(k.thread_per_row, blocks, (k.BLOCK, 1))
        case "shared_memory":
            return _Launch(k.shared_memory, rows, (k.BLOCK, 1))
        case "warp_shuffle":
            return _Launch(k.warp_shuffle, rows, (k.WARP, 1))
        case "warps_per_block":
            return _Launch(k.warps_per_block, ceil_div(rows, warps), (k.WARP, warps))
    kernel = k.rows_per_warp(ceil_div(length, k.WARP))
    return _Launch(kernel, ceil_div(rows, warps * k.ROWS_PER_WARP), (k.WARP, warps))


def _step(name: str, x: Array) -> Array:
    on_gpu = gpu_library(x)
    x = _gpu_matrix(x, on_gpu) if on_gpu else _host_matrix(x)
    kernel, blocks, threads = _launch(name, x.shape)
    from ..device import cuda

    stream = x.stream if on_gpu else 0
    y = cuda.device_array(x.shape, np.float32, stream=stream)
    if x.size:
        with warnings.catch_warnings(action="ignore"):  # Numba finds fault with small grids.
            kernel[blocks, threads, stream](x if on_gpu else cuda.to_device(x), y)
    return y if on_gpu else y.copy_to_host()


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
    """Return a module's worth of code that defines one step's kernel, with all that it needs.

    >>> exec(source("thread_per_row"))  # doctest: +SKIP
    """
    if name not in _NAMES:
        raise ValueError(f"name must be one of {', '.join(_NAMES)}; got {name!r}")
    text = Path(__file__).with_name("_kernels.py").read_text()
    lines = text.splitlines(keepends=True)
    docstring, *statements = ast.parse(text).body
    functions = [each for each in statements if isinstance(each, ast.FunctionDef)]
    needed, parts = {name}, []
    for function in reversed(functions):  # Each calls only those above it.
        if function.name in needed:
            needed |= {each.id for each in ast.walk(function) if isinstance(each, ast.Name)}
            parts.append(lines[function.decorator_list[0].lineno - 1 : function.end_lineno])
    parts.append(lines[docstring.end_lineno : functions[0].decorator_list[0].lineno - 1])
    return "\n\n\n".join("".join(part).strip() for part in reversed(parts)) + "\n"


STEPS: dict[str, Callable[[Array], Array]] = {name: partial(_step, name) for name in _NAMES}
