"""Which thread of a launch's first block holds which element of the input.

A formula for this could drift apart from the kernels. So the kernel itself is run in the simulator,
on memory that only records the offsets which each thread loads. The offsets are then turned back
into rows and *places*, which are indices along a row.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._plan.build import Launch
from .._plan.config import FastDivShape, Params
from .._problem.layout import CACHE_LINE_BYTES
from .elsewhere import with_numba
from .residence import rows_of_block

Numbers = NDArray[np.int64]
NOBODY = -1  # In place of a thread, for an element that the trace did not reach.


def holders(launch: Launch, params: Params, misalignments: tuple[int, ...]) -> Numbers:
    """Return an array whose element `[row, place]` is the thread that holds that element.

    It has the first block's rows, numbered in the kernel's order. The trace covers only each
    thread's first fragments, so the array ends at the first place that some row lacks.
    """
    params = _with_every_element_loaded(params, is_columns=launch.config.is_columns)
    found = with_numba(_trace, launch, params, misalignments, simulated=True)
    # `found` has an offset and a thread for each load. An element that is loaded twice, as the one
    # at a row's target is, belongs to the thread that came first.
    offsets, threads = found[np.unique(found[:, 0], return_index=True)[1]].T
    row, place = rows_and_places(offsets, params)

    # Leave out the loads from outside the picture. A vector may reach into another block's columns,
    # and a row's unaligned tail is loaded with the first fragment, however far away it lies.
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
    """Return parameters under which every element is loaded, each from an address of its own.

    Otherwise a causal call would skip some elements. And in a broadcast array or in sliding
    windows, several elements share an address, so an offset would not say which one was loaded.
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
    """Return strides under which no two elements have the same offset.

    If a dimension overlaps those with smaller strides, its stride grows by a power of two that is
    larger than the array, which changes no element's alignment. `of_vectors` is the dimension that
    vectors lie along. Between equal strides, it is the one that stays as it is.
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
    """Return the kept dimensions' sizes. In a fold the first counts columns, not strips."""
    return (params.slab_width or params.kept.shape[0], *params.kept.shape[1:])


def _coordinates(offsets: Numbers, sizes: Sequence[int], strides: Sequence[int]) -> list[Numbers]:
    """Return the index along each dimension of the elements at these offsets."""
    strides = [stride * (size > 1) for size, stride in zip(sizes, strides, strict=True)]
    lowest = sum(min(stride, 0) * (size - 1) for size, stride in zip(sizes, strides, strict=True))
    rest = offsets - lowest
    coordinates = [np.zeros_like(offsets)] * len(sizes)
    # No dimensions overlap, so dividing by the largest stride first gives each index in turn.
    for k in sorted(np.flatnonzero(strides).tolist(), key=lambda k: -abs(strides[k])):
        last = sizes[k] - 1
        steps = np.minimum(rest // abs(strides[k]), last)
        rest = rest - steps * abs(strides[k])
        coordinates[k] = steps if strides[k] > 0 else last - steps
    return coordinates
