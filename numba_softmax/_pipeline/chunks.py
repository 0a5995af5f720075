"""Choosing the chunks of a call that each fit in a lane."""

import math
from typing import NamedTuple

import numpy as np

from .._arrays import unbroadcast
from .._layout import ceil_div, round_up
from .._operations import OPERATIONS
from .work import Index, Work

LANES = 16
LANE_BYTES = 16 * 2**20  # For a chunk's operands together, pinned and again on the GPU.
SPARE_BYTES = 2**16  # Beyond that, for their alignment and for the summaries of a chunk's rows.
SMALLEST_SHARE = 4 * 2**20  # A smaller chunk gains less from its own lane than it costs.
# Columns that a chunk takes side by side: at least this many, or copying it is slow,
NARROWEST = 128
WIDE = 1024  # and this many if it cannot have all of their length anyway.
WHOLE_VECTORS = 16  # A chunk's sides are multiples of this, which keeps the kernels' loads wide.


class Chunks(NamedTuple):
    shape: tuple[int, ...]  # Of all but the last along each axis.
    counts: tuple[int, ...]
    splits_rows: bool

    @property
    def total(self) -> int:
        return math.prod(self.counts)

    def position(self, number: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(number, self.counts)))

    def slices(self, number: int) -> Index:
        each = zip(self.position(number), self.shape, strict=True)
        return tuple(slice(n * size, (n + 1) * size) for n, size in each)


def chunks_of(work: Work) -> Chunks:
    """Keep rows whole if they fit, and copy long runs of memory."""
    shape, cores = work.shape, [unbroadcast(array) for array in work.arrays]
    guide = work.arrays[OPERATIONS[work.operation].guide]
    steps = [(abs(s) or math.inf, axis not in work.axes) for axis, s in enumerate(guide.strides)]
    order = sorted(range(len(shape)), key=steps.__getitem__)
    reduced = [axis for axis in order if axis in work.axes and shape[axis] > 1]
    kept = [axis for axis in order if axis not in work.axes]
    beside = [axis for axis in kept if reduced and order.index(axis) < order.index(reduced[-1])]

    def size_of(chunk: list[int]) -> int:
        return sum(math.prod(map(min, chunk, core.shape)) * core.itemsize for core in cores)

    def grow(chunk: list[int], axis: int, room: int) -> None:
        """Lengthen a chunk along an axis as far as it fits, into equal shares of the axis."""
        one, two = (size_of([*chunk[:axis], n, *chunk[axis + 1 :]]) for n in (1, 2))
        most = 1 + (room - one) // (two - one) if two > one else shape[axis]
        if most < shape[axis]:
            step = WHOLE_VECTORS if most >= WHOLE_VECTORS else 1
            shares = ceil_div(shape[axis], max(most - most % step, 1))
            most = round_up(ceil_div(shape[axis], shares), step)
        chunk[axis] = max(min(most, shape[axis]), chunk[axis])

    def along_rows(columns: int) -> list[int]:
        chunk = [1] * len(shape)
        for axis in beside:
            chunk[axis] = min(shape[axis], columns // math.prod(chunk))
        for axis in reduced:
            grow(chunk, axis, LANE_BYTES)
        return chunk

    chunk = along_rows(NARROWEST)
    if any(chunk[axis] < shape[axis] for axis in reduced):
        chunk = along_rows(WIDE)
    else:
        share = min(max(size_of(list(shape)) // LANES, SMALLEST_SHARE), LANE_BYTES)
        for axis in kept:
            grow(chunk, axis, share)
    counts = tuple(map(ceil_div, shape, chunk))
    return Chunks(tuple(chunk), counts, any(counts[axis] > 1 for axis in reduced))
