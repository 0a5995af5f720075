"""Softmax, log-softmax and logsumexp for Dask arrays. This module needs the `dask` extra.

The results are lazy, and the chunks may be NumPy or CuPy arrays.

>>> import dask.array as da
>>> import numba_softmax.dask as nd
>>> nd.softmax(da.zeros((4, 100), chunks=(2, 50))).chunks
((2, 2), (50, 50))

Each chunk is computed where it is. If a row spans several chunks, each chunk is first reduced to a
maximum and a sum for each of its rows. Only those numbers travel between workers, so the axis is
never gathered.
"""

from __future__ import annotations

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
from ._problem.request import Axis, make_request
from ._problem.shapes import reduced_axes
from ._runtime import sharded
from ._runtime.dispatch import call
from ._runtime.table import DASK_FAN_IN
from ._support.dtypes import DTYPES, Array, accumulator_type

__all__ = ["log_softmax", "logsumexp", "softmax"]

_Chunks = tuple[tuple[int, ...], ...]  # For each axis, the sizes of the chunks along it.


def softmax(
    x: ArrayLike,
    axis: Axis = -1,
    *,
    temperature: float | None = None,
    dtype: DTypeLike | None = None,
) -> da.Array:
    """Return the softmax of a Dask array, lazily.

    Parameters
    ----------
    x : dask.array.Array
        The logits. To hide elements, pass a masked array from `dask.array.ma`.
    axis : int, tuple of ints or None, default -1
        The axis or axes that a row lies along. None means all of them.
    temperature : float, optional
        Divides the logits, and must be above 0. It cannot be an array.
    dtype : dtype, optional
        As in `numba_softmax.softmax`.

    Returns
    -------
    dask.array.Array
        The probabilities, in the same chunks as `x`.

    Notes
    -----
    If a row spans several chunks, each of them is needed twice. So Dask holds the chunks of a row
    until the row's sum is known.

    Examples
    --------
    >>> x = da.zeros((2, 4), chunks=(2, 2))
    >>> nd.softmax(x).compute()[0]
    array([0.25, 0.25, 0.25, 0.25])
    """
    return _call("softmax", x, axis, temperature, dtype)


def log_softmax(
    x: ArrayLike,
    axis: Axis = -1,
    *,
    temperature: float | None = None,
    dtype: DTypeLike | None = None,
) -> da.Array:
    """Return the log-softmax of a Dask array, lazily.

    Parameters
    ----------
    x : dask.array.Array
        The logits. To hide elements, pass a masked array from `dask.array.ma`.
    axis : int, tuple of ints or None, default -1
        The axis or axes that a row lies along. None means all of them.
    temperature : float, optional
        Divides the logits, and must be above 0. It cannot be an array.
    dtype : dtype, optional
        As in `numba_softmax.softmax`.

    Returns
    -------
    dask.array.Array
        The log-probabilities, in the same chunks as `x`.

    Notes
    -----
    If a row spans several chunks, each of them is needed twice. So Dask holds the chunks of a row
    until the row's sum is known.

    Examples
    --------
    >>> x = da.zeros((2, 4), chunks=(2, 2))
    >>> nd.log_softmax(x).compute()[0].round(3)
    array([-1.386, -1.386, -1.386, -1.386])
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
    """Return the logsumexp of a Dask array, lazily. It needs each chunk only once.

    Parameters
    ----------
    x : dask.array.Array
        The logits. To hide elements, pass a masked array from `dask.array.ma`.
    axis : int, tuple of ints or None, default -1
        The axis or axes that a row lies along. None means all of them.
    keepdims : bool, default False
        Keeps the reduced axes in the result, with length 1.
    temperature : float, optional
        Divides the logits, and must be above 0. It cannot be an array.
    dtype : dtype, optional
        As in `numba_softmax.softmax`.

    Returns
    -------
    dask.array.Array
        One number for each row.

    Examples
    --------
    >>> x = da.zeros((2, 4), chunks=(2, 2))
    >>> nd.logsumexp(x).compute().round(3)
    array([1.386, 1.386])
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
    """What Dask's workers run on a chunk. `_runtime/sharded.py` explains the three steps."""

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
        chunks = self._reduced(self.x.chunks) if self.operation.is_read_only else self.x.chunks
        return self._map(self.tasks.whole_rows, self.tasks.dtype, chunks, self.x)

    def map_partial(self) -> da.Array:
        acc_dtype = accumulator_type([self.x.dtype.name, self.tasks.dtype])
        chunks = ((self.operation.sizes.state,), *self._reduced(self.x.chunks))
        return self._map(self.tasks.partial, acc_dtype, chunks, self.x, new_axis=0)

    def map_merge(self, states: da.Array) -> da.Array:
        regrouped = states.rechunk({1 + axis: DASK_FAN_IN for axis in self.axes}, method="tasks")
        chunks = (regrouped.chunks[0], *self._reduced(regrouped.chunks[1:]))
        return self._map(self.tasks.merge, "float64", chunks, regrouped)

    def map_apply(self, states: da.Array) -> da.Array:
        # logsumexp's result comes from the states alone. To spare Dask from keeping the chunks of
        # `x` for this step, an array with one element for each row stands in for it.
        x = states[0] if self.operation.is_read_only else self.x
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
