"""Cutting a call into chunks that each fit in a staging slot."""

import math
from typing import NamedTuple

from ..._arrays.views import unbroadcast
from ..._plan import table
from ..._support.integers import ceil_div, round_up
from .bound_operation import BoundOperation, Slices

# A slot has this much room beyond a chunk: half for the alignment of its operands, and half for
# the float64 states of its rows, if they span chunks.
SPARE_BYTES = 2**16


def staging_slot_bytes() -> int:
    return table.CHUNK_BYTES + SPARE_BYTES


class Chunks(NamedTuple):
    shape: tuple[int, ...]  # Of every chunk but the last along each axis.
    counts: tuple[int, ...]
    splits_rows: bool

    @property
    def total(self) -> int:
        return math.prod(self.counts)

    def position(self, number: int) -> tuple[int, ...]:
        position = []
        for count in reversed(self.counts):
            number, index = divmod(number, count)
            position.append(index)
        return tuple(reversed(position))

    def slices(self, number: int) -> Slices:
        axes = zip(self.position(number), self.shape, strict=True)
        return tuple([slice(n * size, (n + 1) * size) for n, size in axes])


def chunks_of(bound: BoundOperation) -> Chunks:
    """Return chunks that keep rows whole if they fit, and that are long runs of memory."""
    shape = bound.shape
    stored = [unbroadcast(array) for array in bound.arrays]
    strides = bound.arrays[bound.operation.leading_operand].strides
    innermost_first = sorted(
        range(len(shape)), key=lambda axis: (abs(strides[axis]) or math.inf, axis not in bound.axes)
    )
    reduced = [axis for axis in innermost_first if axis in bound.axes and shape[axis] > 1]
    kept = [axis for axis in innermost_first if axis not in bound.axes]
    within_rows = innermost_first[: innermost_first.index(reduced[-1])] if reduced else []
    column_axes = [axis for axis in kept if axis in within_rows]

    def bytes_in(chunk: list[int]) -> int:
        return sum(math.prod(map(min, chunk, array.shape)) * array.itemsize for array in stored)

    def grow(chunk: list[int], axis: int, room: int) -> None:
        """Lengthen a chunk along an axis as far as it fits, so that it cuts the axis evenly."""
        at_one, at_two = (bytes_in([*chunk[:axis], n, *chunk[axis + 1 :]]) for n in (1, 2))
        most = 1 + (room - at_one) // (at_two - at_one) if at_two > at_one else shape[axis]
        if most < shape[axis]:
            multiple = table.CHUNK_MULTIPLE if most >= table.CHUNK_MULTIPLE else 1
            count = ceil_div(shape[axis], max(most - most % multiple, 1))
            most = round_up(ceil_div(shape[axis], count), multiple)
        chunk[axis] = max(min(most, shape[axis]), chunk[axis])

    def longest_with(columns: int) -> list[int]:
        chunk = [1] * len(shape)
        for axis in column_axes:
            chunk[axis] = min(shape[axis], columns // math.prod(chunk))
        for axis in reduced:
            grow(chunk, axis, table.CHUNK_BYTES)
        return chunk

    chunk = longest_with(table.MIN_CHUNK_COLUMNS)
    if any(chunk[axis] < shape[axis] for axis in reduced):
        with_room_for_states = SPARE_BYTES // 2 // (8 * max(bound.operation.sizes.state, 1))
        chunk = longest_with(min(table.SPLIT_CHUNK_COLUMNS, with_room_for_states))
    else:
        share = bytes_in(list(shape)) // table.CHUNKS_PER_CALL
        for axis in kept:
            grow(chunk, axis, min(max(share, table.MIN_CHUNK_BYTES), table.CHUNK_BYTES))
    counts = tuple(map(ceil_div, shape, chunk))
    return Chunks(tuple(chunk), counts, any(counts[axis] > 1 for axis in reduced))
