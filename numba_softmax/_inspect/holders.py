"""Which thread of a launch's first block holds which element of the input."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._plan.build import Launch
from .._plan.config import FastDivShape, Params
from .._problem.layout import CACHE_LINE_BYTES
from .elsewhere import with_numba
from .residence import rows_of_block

Numbers = NDArray[np.int64]
NOBODY = -1


def holders(launch: Launch, params: Params, misalignments: tuple[int, ...]) -> Numbers:
    """Return `threads[row, place]`, for the first block's rows and as far as they were traced.

    The trace covers each thread's first fragments. Rows are numbered in the kernel's order.
    """
    params = _with_every_element_loaded(params, is_columns=launch.config.is_columns)
    found = with_numba(_trace, launch, params, misalignments, simulated=True)
    # An element that is loaded again, as a target is, belongs to the thread that came first.
    offsets, threads = found[np.unique(found[:, 0], return_index=True)[1]].T
    row, place = rows_and_places(offsets, params)

    # A vector may reach into another block's columns, and a row's tail lies far beyond its start.
    rows = len(rows_of_block(launch, params, 0))
    length = min(len(offsets) // rows, params.length)
    is_inside = (row < rows) & (place < length)
    image = np.full((rows, length + 1), NOBODY)
    image[row[is_inside], place[is_inside]] = threads[is_inside]
    first_gap = (image == NOBODY).any(axis=0).argmax()
    return image[:, :first_gap]


def rows_and_places(offsets: Numbers, params: Params) -> tuple[Numbers, Numbers]:
    """Return the row of the first input's element at each offset, and its index along that row."""
    kept, reduced = params.kept, params.reduced
    kept_sizes = _kept_sizes(params)
    sizes, strides = kept_sizes + reduced.shape, kept.strides[0] + reduced.strides[0]
    coordinates = _coordinates(offsets, sizes, strides)
    row = np.ravel_multi_index(coordinates[: len(kept_sizes)], kept_sizes, order="F")
    place = np.ravel_multi_index(coordinates[len(kept_sizes) :], reduced.shape, order="F")
    return np.asarray(row), np.asarray(place)


def _trace(launch: Launch, params: Params, misalignments: tuple[int, ...]) -> Numbers:
    from .._cuda.arch.simulator.tracing import trace
    from .._cuda.factories import kernel_for

    return trace(kernel_for(launch.config), launch, params, misalignments)


def _with_every_element_loaded(params: Params, *, is_columns: bool) -> Params:
    """Return parameters under which each element is loaded, and from an address of its own.

    A causal call then skips nothing, and no two elements of a broadcast array or of sliding
    windows share an address.
    """
    kept_sizes = _kept_sizes(params)
    strides = _spread(
        kept_sizes + params.reduced.shape,
        params.kept.strides[0] + params.reduced.strides[0],
        of_vectors=0 if is_columns else len(kept_sizes),
    )

    def with_strides(shape: FastDivShape, of_input: list[int]) -> FastDivShape:
        return shape._replace(strides=(tuple(of_input), *shape.strides[1:]))

    return params._replace(
        kept=with_strides(params.kept, strides[: len(kept_sizes)]),
        reduced=with_strides(params.reduced, strides[len(kept_sizes) :]),
        valid_length=params.length,
        valid_length_growths=(0,) * len(params.valid_length_growths),
    )


def _spread(sizes: Sequence[int], strides: Sequence[int], of_vectors: int) -> list[int]:
    """Return strides under which no dimensions overlap. Dimension `of_vectors` wins a tie.

    A stride that overlaps smaller ones grows by a power of two that is larger than the array, which
    changes no element's alignment.
    """
    spread = list(strides)
    span = 0  # From the first element to the last, in the smaller dimensions.
    for k in sorted(range(len(sizes)), key=lambda k: (abs(strides[k]), k != of_vectors)):
        if sizes[k] > 1 and abs(strides[k]) <= span:
            extent = sum(abs(stride) * size for stride, size in zip(spread, sizes, strict=True))
            spread[k] += max(2 << extent.bit_length(), CACHE_LINE_BYTES)
        else:
            span += abs(strides[k]) * (sizes[k] - 1)
    return spread


def _kept_sizes(params: Params) -> tuple[int, ...]:
    """Return the kept sizes in columns, where a fold's `params` count strips."""
    return (params.slab_width or params.kept.shape[0], *params.kept.shape[1:])


def _coordinates(offsets: Numbers, sizes: Sequence[int], strides: Sequence[int]) -> list[Numbers]:
    """Return the index along each dimension of the elements at these offsets."""
    strides = [stride * (size > 1) for size, stride in zip(sizes, strides, strict=True)]
    lowest = sum(min(stride, 0) * (size - 1) for size, stride in zip(sizes, strides, strict=True))
    rest = offsets - lowest
    coordinates = [np.zeros_like(offsets)] * len(sizes)
    for k in sorted(np.flatnonzero(strides).tolist(), key=lambda k: -abs(strides[k])):
        last = sizes[k] - 1
        steps = np.minimum(rest // abs(strides[k]), last)
        rest = rest - steps * abs(strides[k])
        coordinates[k] = steps if strides[k] > 0 else last - steps
    return coordinates
