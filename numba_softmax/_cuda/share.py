"""Which elements of which row a thread works on.

A team of threads shares a *segment*: a whole row, or one block's part of it. The team takes the
segment's aligned *body* in vectors, a *chunk* at a time, and within a chunk each warp has one
unbroken piece. What is left at the two ends, the *edges*, is dealt out element by element.

    edge |  warp 0: v0 v0 .. v1 v1 ..  |  warp 1: v0 v0 .. v1 v1 ..  | next chunk ... | edge
"""

from typing import Any, NamedTuple

from .._operations import Function, Row
from .._plan.variant import LINE, SHARED_HEADER, WARP, Nest, Problem, Variant
from .._types import SIZES
from .options import row_reader
from .target import cuda, device, memory, primitives

IDLE = WARP  # The rank of a thread with no row. It leads nothing and gets no edge.
divide, high_product, shared_base = primitives.divide, primitives.high_product, memory.shared_base

# A thread's elements, as `values[plane, track, i]`. A plane is an input, or the first one's
# weights; a track is one of the rows that the thread works on side by side.
Values = Any


class Share(NamedTuple):
    """One thread's place in its segment. Indices count elements along the row."""

    origins: tuple[int, ...]  # The address of the row in each operand.
    rows: tuple[Row, ...]  # The options of each track's row.
    begin: int  # The segment's first index,
    body: int  # the first of its whole vectors,
    end: int  # and the index past its last.
    vectors: int  # Whole vectors in the segment.
    first: int  # The first that is this thread's; negative when it falls before the body.
    stride: int  # Vectors in a chunk.
    chunks: int  # Chunks to go through; the last may be skipped if it has nothing for this thread.
    rank: int  # The thread's number along the row, in its block.


@device
def _peel(index: int, nest: Nest, dimension: int) -> tuple[int, int]:
    """Return `divmod(index, size)`. The product with the inverse is the quotient, or one short."""
    size, quotient = nest.shape[dimension], high_product(2 * index, nest.inverses[dimension])
    rest = index - quotient * size
    return (quotient + 1, rest - size) if rest >= size else (quotient, rest)


@device
def offset_of(index: int, nest: Nest, operand: int) -> int:
    """Return the byte offset in an operand of a flat index into `nest`."""
    offset, strides, last = 0, nest.strides[operand], len(nest.shape) - 1
    for dimension in range(last):
        index, position = _peel(index, nest, dimension)
        offset += position * strides[dimension]
    return offset + index * strides[last]


@device
def region(problem: Problem, number: int) -> int:
    """Return the address of one of the block's regions of shared memory."""
    return shared_base() + SHARED_HEADER + number * problem.pitch


@device
def _origin(operand: int, problem: Problem, row: int) -> int:
    return problem.addresses[operand] + offset_of(row, problem.kept, operand)


def locator(variant: Variant) -> Function:
    """Return `locate(problem)`, which gives the calling thread's Share."""
    lanes, across, tracks, along = variant.lanes, variant.across, variant.tracks, variant.along
    vectors, columns, ragged = variant.vectors, variant.columns, variant.edges > 0
    in_warp, split = variant.scope == "warp", variant.scope in ("cluster", "grid")
    guide, options_of = variant.guide, row_reader(variant)
    itemsize = SIZES[variant.types[guide]]
    # A shifted load reaches into the vectors on either side, which must be in the row too.
    margin = along if "shifted" in variant.modes else 0
    origins_of = primitives.unrolled([_origin] * len(variant.types))

    @device
    def locate(problem: Problem) -> Share:
        if in_warp:
            thread = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
            team, seat = divide(thread, across * lanes)
            warps = 1
        else:
            team, seat, warps = cuda.blockIdx.x, cuda.threadIdx.x, divide(cuda.blockDim.x, WARP)[0]
        rank, column = divide(seat, across)
        warp, lane = divide(rank, lanes)
        row = (team * across + column) * tracks
        origins = origins_of(problem, row)

        begin = cuda.blockIdx.y * problem.span if split else 0
        size = max(min(problem.span, problem.length - begin), 0) if split else problem.length
        busy = True
        if in_warp and row >= problem.rows:
            size, rank, busy = 0, IDLE, False
        if columns and _peel(row, problem.kept, 0)[1] >= problem.inner:
            size, rank, busy = 0, IDLE, False

        head, first = 0, warp * vectors * lanes + lane
        if ragged:
            position = divide(origins[guide], itemsize)[0] + begin
            head = min((-position & (along - 1)) + margin, size)
            if not in_warp:  # Start early, so that each warp's access fills whole cache lines.
                first -= divide(position + head, along)[0] & (LINE - 1)
        count = divide(max(size - head - margin, 0), along)[0]
        stride = warps * lanes * vectors
        chunks = problem.chunks - (first + (problem.chunks - 1) * stride >= count)
        rows, body, end = options_of(problem, origins, busy), begin + head, begin + size
        return Share(origins, rows, begin, body, end, count, first, stride, chunks, rank)

    return locate
