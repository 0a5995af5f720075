"""Softmax and its family on Dask arrays of NumPy or CuPy chunks. The results are lazy.

Each chunk is computed where it lives. Where rows span chunks, each chunk is boiled down to a peak
and a total for its piece of each row, and only those travel between workers.
"""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from . import _arguments, _arrays, _forms, _options
from ._arguments import Axis
from ._dispatch import call
from ._types import DTYPES, compute_type, promoted

__all__ = ["log_softmax", "logsumexp", "softmax"]

Array = Any
_FAN_IN = 32  # Summaries along one axis that a task merges.


def softmax(
    x: Array, axis: Axis = -1, *, temperature: float | None = None, dtype: Any = None
) -> Array:
    """Return `numba_softmax.softmax` of a Dask array, in the same chunks."""
    return _apply("softmax", x, axis, temperature, dtype)


def log_softmax(
    x: Array, axis: Axis = -1, *, temperature: float | None = None, dtype: Any = None
) -> Array:
    """Return `numba_softmax.log_softmax` of a Dask array, in the same chunks."""
    return _apply("log_softmax", x, axis, temperature, dtype)


def logsumexp(
    x: Array,
    axis: Axis = -1,
    *,
    keepdims: bool = False,
    temperature: float | None = None,
    dtype: Any = None,
) -> Array:
    """Return `numba_softmax.logsumexp` of a Dask array, in one pass over it."""
    return _apply("logsumexp", x, axis, temperature, dtype, keepdims)


def _apply(
    operation: str, x: Array, axis: Any, temperature: Any, dtype: Any, keepdims: bool = True
) -> Array:
    x, request = da.asanyarray(x), _arguments.request(operation, axis, dtype, None, None)
    _forms.check_type("x", x.dtype.name)
    axes = _forms.reduced_axes(request.axis, x.ndim)
    dtype = request.dtype or promoted([x.dtype.name])
    if temperature is not None:
        temperature = _options.number("temperature", temperature)
    options = _options.logits(temperature=temperature)

    def step(name: str, result: str, *arrays: Array, per_row: bool = True) -> Array:
        sizes = enumerate(arrays[0].chunks)
        chunks = tuple((1,) * len(n) if per_row and a in axes else n for a, n in sizes)
        task = partial(_summarise if result in _PAIRS else _compute, name, axes, options, result)
        meta = np.empty_like(_arrays.unmasked(x._meta), dtype=DTYPES.get(result, result))
        return da.map_blocks(task, *arrays, chunks=chunks, meta=meta, token=name)

    per_row = operation == "logsumexp"
    if all(x.numblocks[a] == 1 for a in axes):
        result = step(operation, dtype, x, per_row=per_row)
    else:
        pair = "complex64" if compute_type([x.dtype.name, dtype]) == "float32" else "complex128"
        summary = step(f"{operation}_summary", pair, x)
        while any(summary.numblocks[a] > 1 for a in axes):
            summary = summary.rechunk(dict.fromkeys(axes, _FAN_IN), method="tasks")
            summary = step(f"{operation}_merge2", pair, summary)
        source = summary.real if per_row else x
        result = step(f"{operation}_resumed", dtype, source, summary, per_row=per_row)
    return result if keepdims else result.squeeze(axes)


# A summary travels as one array, of complex numbers: the peak is real and the total imaginary.
_PAIRS = {"complex64": "float32", "complex128": "float64"}


def _summarise(name: str, axes: Any, options: Any, pair: str, chunk: Array) -> Array:
    inputs = (chunk.real, chunk.imag) if chunk.dtype == pair else (chunk,)
    run = _PAIRS[pair], None, _arrays.home(chunk), None
    peak, total = call(name, (*inputs, None), axes, options, run, True, ("total",))
    summary = peak.astype(pair)
    summary.imag = total
    return summary


def _compute(
    name: str, axes: Any, options: Any, dtype: str, chunk: Array, summary: Array = None
) -> Array:
    if summary is not None:
        options = {**options, "peak": summary.real, "total": summary.imag}
    run = dtype, None, _arrays.home(chunk), None
    return call(name, (chunk, None), axes, options, run, True)[0]
