"""Softmax and its family on Dask arrays of NumPy or CuPy chunks. The results are lazy.

Each chunk is computed where it lives. Where rows span chunks, each chunk is reduced to a state for
each of its rows, and only those travel between workers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import dask.array as da
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._arrays.adapters import own_device
from ._arrays.views import unmasked
from ._operations.fused import FusedOperation
from ._operations.fusion import split
from ._operations.modes import Mode
from ._options.ranges import number
from ._options.table import Options, check_type
from ._options.values import in_range
from ._plan.table import DASK_FAN_IN
from ._problem.request import Axis, make_request
from ._problem.shapes import reduced_axes
from ._runtime import sharded
from ._runtime.dispatch import call
from ._support.dtypes import DTYPES, Array, accumulator_type

__all__ = ["log_softmax", "logsumexp", "softmax"]

_Chunks = tuple[tuple[int, ...], ...]  # Their sizes along each axis.


def softmax(
    x: ArrayLike,
    axis: Axis = -1,
    *,
    temperature: float | None = None,
    dtype: DTypeLike | None = None,
) -> da.Array:
    """Return `numba_softmax.softmax` of a Dask array, in the same chunks.

    >>> y = nd.softmax(da.zeros((4, 100), chunks=(2, 50))).compute()
    """
    return _call("softmax", x, axis, temperature, dtype)


def log_softmax(
    x: ArrayLike,
    axis: Axis = -1,
    *,
    temperature: float | None = None,
    dtype: DTypeLike | None = None,
) -> da.Array:
    """Return `numba_softmax.log_softmax` of a Dask array, in the same chunks.

    >>> y = nd.log_softmax(da.zeros((4, 100), chunks=(2, 50))).compute()
    """
    return _call("log_softmax", x, axis, temperature, dtype)


def logsumexp(
    x: ArrayLike,
    axis: Axis = -1,
    *,
    keepdims: bool = False,
    temperature: float | None = None,
    dtype: DTypeLike | None = None,
) -> da.Array:
    """Return `numba_softmax.logsumexp` of a Dask array, in one pass over it.

    >>> y = nd.logsumexp(da.zeros((4, 100), chunks=(2, 50))).compute()
    """
    return _call("logsumexp", x, axis, temperature, dtype, keepdims=keepdims)


def _call(
    name: str,
    x: ArrayLike,
    axis: Axis,
    temperature: float | None,
    dtype: DTypeLike | None,
    *,
    keepdims: bool = True,
) -> da.Array:
    array = da.asanyarray(x)
    request = make_request(name, axis, dtype)
    check_type("x", array.dtype.name)
    axes = reduced_axes(request.axis, array.ndim)
    options = {}
    if temperature is not None:
        options["temperature"] = in_range("temperature", number("temperature", temperature))
    result_dtype = request.dtype or request.operation.result_dtype([array.dtype.name])
    tasks = _Tasks(name, axes, options, result_dtype)

    shards = _ChunkShards(array, tasks)
    spans_chunks = any(array.numblocks[axis] > 1 for axis in axes)
    result = sharded.run(shards) if spans_chunks else shards.map_whole_rows()
    return result if keepdims else result.squeeze(axes)


@dataclass(frozen=True)
class _Tasks:
    """What workers do with a chunk."""

    name: str
    axes: tuple[int, ...]
    options: Options
    dtype: str

    def whole_rows(self, chunk: Array) -> Array:
        return self._compute("full", [chunk], self.options, None)[0]

    def partial(self, chunk: Array) -> Array:
        acc_dtype = accumulator_type([chunk.dtype.name, self.dtype])
        return sharded.partial(self._compute, [chunk], self.options, acc_dtype)

    def merge(self, states: Array) -> Array:
        return sharded.merge(self._compute, states, self.options)

    def apply(self, chunk: Array, states: Array) -> Array:
        return sharded.apply(self._compute, [chunk], self.options, states)[0]

    def _compute(
        self, mode: Mode, inputs: Sequence[Array], options: Options, dtype: str | None
    ) -> Sequence[Array]:
        return call(
            self.name,
            (*inputs, None),
            self.axes,
            options,
            dtype=dtype or self.dtype,
            device=own_device(inputs[0]),
            keepdims=True,
            mode=mode,
        )


class _ChunkShards:
    """A Dask array's chunks as `sharded.Shards`. Each method adds a layer to the graph."""

    def __init__(self, x: da.Array, tasks: _Tasks) -> None:
        self.x = x
        self.tasks = tasks
        self.axes = tasks.axes
        self.operation = FusedOperation(tasks.name, split(tasks.options)[0])

    def map_whole_rows(self) -> da.Array:
        chunks = self._reduced(self.x.chunks) if self.operation.per_row else self.x.chunks
        return self._map(self.tasks.whole_rows, self.tasks.dtype, chunks, self.x)

    def map_partial(self) -> da.Array:
        acc_dtype = accumulator_type([self.x.dtype.name, self.tasks.dtype])
        chunks = ((self.operation.sizes.state,), *self._reduced(self.x.chunks))
        return self._map(self.tasks.partial, acc_dtype, chunks, self.x, new_axis=0)

    def map_merge(self, states: da.Array) -> da.Array:
        runs = states.rechunk({1 + axis: DASK_FAN_IN for axis in self.axes}, method="tasks")
        chunks = (runs.chunks[0], *self._reduced(runs.chunks[1:]))
        return self._map(self.tasks.merge, "float64", chunks, runs)

    def map_apply(self, states: da.Array) -> da.Array:
        # A result for each row reads no element, so any array with one for each row will do.
        x = states[0] if self.operation.per_row else self.x
        return self._map(self.tasks.apply, self.tasks.dtype, x.chunks, x, states, drop_axis=0)

    def _reduced(self, chunks: _Chunks) -> _Chunks:
        """Return `chunks` with each cut down to one element along the reduced axes."""
        return tuple((1,) * len(n) if axis in self.axes else n for axis, n in enumerate(chunks))

    def _map(
        self,
        task: Callable[..., Array],
        dtype: str,
        chunks: _Chunks,
        *arrays: da.Array,
        **axes: int,
    ) -> da.Array:
        meta = np.empty_like(unmasked(self.x._meta), DTYPES[dtype], shape=(0,) * len(chunks))
        return da.map_blocks(task, *arrays, chunks=chunks, meta=meta, **axes)
