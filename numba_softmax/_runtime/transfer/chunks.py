"""Cutting a step into chunks that each fit in a transfer buffer."""

import math
from typing import NamedTuple

from ..._arrays.views import unbroadcast
from ..._support.integers import ceil_div, round_up
from .. import table
from .bound_operation import BoundOperation, Slices

# A transfer buffer is this much larger than the largest chunk. Half is for the padding that aligns
# the operands. The other half is for the rows' states, where rows span several chunks.
SPARE_BYTES = 2**16
_STATE_FIELD_BYTES = 8  # Merged states are float64.


def transfer_buffer_bytes() -> int:
    return table.CHUNK_BYTES + SPARE_BYTES


class Chunks(NamedTuple):
    """A grid of chunks that covers a step's arrays. The chunks are numbered in C order."""

    shape: tuple[int, ...]  # Of one chunk. The last one along an axis may be shorter.
    counts: tuple[int, ...]  # The number of chunks along each axis.
    splits_rows: bool  # Whether a row spans several chunks.

    @property
    def total(self) -> int:
        return math.prod(self.counts)

    def position(self, number: int) -> tuple[int, ...]:
        """Return a chunk's index along each axis of the grid."""
        position = []
        for count in reversed(self.counts):
            number, index = divmod(number, count)
            position.append(index)
        return tuple(reversed(position))

    def slices(self, number: int) -> Slices:
        axes = zip(self.position(number), self.shape, strict=True)
        return tuple([slice(n * size, (n + 1) * size) for n, size in axes])


def chunks_of(bound: BoundOperation) -> Chunks:
    """Choose chunks that hold whole rows if those fit, and that are quick to copy.

    A copy is quick if it moves long contiguous stretches. So a chunk grows along the axes with the
    smallest strides first. Where the rows are columns, it starts with many of them side by side.
    """
    shape = bound.shape
    stored = [unbroadcast(array) for array in bound.arrays]  # A broadcast value is copied once.
    strides = bound.arrays[bound.operation.leading_operand].strides
    innermost_first = sorted(
        range(len(shape)), key=lambda axis: (abs(strides[axis]) or math.inf, axis not in bound.axes)
    )
    reduced = [axis for axis in innermost_first if axis in bound.axes and shape[axis] > 1]
    kept = [axis for axis in innermost_first if axis not in bound.axes]
    # A kept axis with a smaller stride than a reduced one has columns that lie side by side.
    within_rows = innermost_first[: innermost_first.index(reduced[-1])] if reduced else []
    column_axes = [axis for axis in kept if axis in within_rows]

    def bytes_in(chunk: list[int]) -> int:
        return sum(math.prod(map(min, chunk, array.shape)) * array.itemsize for array in stored)

    def grow(chunk: list[int], axis: int, room: int) -> None:
        """Lengthen `chunk` along an axis, in place, as far as `room` bytes allow."""
        # The bytes are linear in the length, so two lengths give the cost of each further index.
        at_one, at_two = (bytes_in([*chunk[:axis], n, *chunk[axis + 1 :]]) for n in (1, 2))
        most = 1 + (room - at_one) // (at_two - at_one) if at_two > at_one else shape[axis]
        if most < shape[axis]:  # Even out the lengths, so that the last chunk is not a sliver.
            multiple = table.CHUNK_MULTIPLE if most >= table.CHUNK_MULTIPLE else 1
            count = ceil_div(shape[axis], max(most - most % multiple, 1))
            most = round_up(ceil_div(shape[axis], count), multiple)
        chunk[axis] = max(min(most, shape[axis]), chunk[axis])

    def longest_with(columns: int) -> list[int]:
        """Return the chunk with the longest rows that fit, and up to this many columns."""
        chunk = [1] * len(shape)
        for axis in column_axes:
            chunk[axis] = min(shape[axis], columns // math.prod(chunk))
        for axis in reduced:
            grow(chunk, axis, table.CHUNK_BYTES)
        return chunk

    chunk = longest_with(table.MIN_CHUNK_COLUMNS)
    if any(chunk[axis] < shape[axis] for axis in reduced):
        # Rows must be split anyway, so take more columns: as many as have room for their states.
        state_bytes = _STATE_FIELD_BYTES * max(bound.operation.sizes.state, 1)
        chunk = longest_with(min(table.SPLIT_CHUNK_COLUMNS, SPARE_BYTES // 2 // state_bytes))
    else:
        # Whole rows fit, so add more rows. Aim for several chunks, so that the copies of one can
        # overlap the kernels of another.
        share = bytes_in(list(shape)) // table.CHUNKS_PER_CALL
        for axis in kept:
            grow(chunk, axis, min(max(share, table.MIN_CHUNK_BYTES), table.CHUNK_BYTES))
    counts = tuple(map(ceil_div, shape, chunk))
    return Chunks(
        shape=tuple(chunk), counts=counts, splits_rows=any(counts[axis] > 1 for axis in reduced)
    )
