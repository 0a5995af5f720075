"""Rows too short or too odd for vectors travel together, as one tile of shared memory.

The block copies a gapless stretch of rows in 16-byte vectors, whatever their length. A few lanes
then take each row from the tile into registers, and put its result in a second tile that goes out.
"""

from typing import Any

from ..._layout import VECTOR_BYTES
from ..._operations import Function
from ..._plan.variant import Problem, Variant
from ..._types import DTYPES, SIZES
from ..options import row_reader
from ..share import IDLE, Share, offset_of, region
from ..target import cuda, device, memory, primitives
from .toolkit import toolkit

divide, narrow, unrolled = primitives.divide, primitives.narrow, primitives.unrolled


def kernel_for(variant: Variant) -> Function:
    (load, *_), (_, summarise, _, finish), (enter, meet), (store, store_rest) = toolkit(variant)
    (copy_in, copy_out, locate), lanes = _tiles(variant), variant.lanes
    await_copies = memory.copy_waiter(variant.capability)
    held, real = variant.held, DTYPES[variant.real].type

    def in_tile(problem: Problem) -> None:
        enter(problem)
        first = cuda.blockIdx.x * problem.span
        rows = narrow(min(problem.span, problem.rows - first))
        copy_in(problem, first, rows)
        await_copies()
        cuda.syncthreads()

        values, done = cuda.local.array(held, real), 0
        while done < rows:
            share = locate(problem, first, done, rows)
            load(problem, share, 0, values)
            own = summarise(values, 0, held[2], share.rows)
            rules = finish(own, meet(problem, own, share.rows), share.rows)
            store(problem, share, 0, values, rules)
            store_rest(problem, share, values, rules)
            done += divide(cuda.blockDim.x, lanes)[0]

        cuda.syncthreads()
        copy_out(problem, first, rows)

    return in_tile


def _tiles(variant: Variant) -> tuple[Function, Function, Function]:
    """Return `copy_in` and `copy_out`, of `(problem, first, rows)`, and `locate`."""
    sizes, tiled = tuple(SIZES[name] for name in variant.types), variant.guide + 1
    lanes, inputs = variant.lanes, variant.inputs

    @device
    def ends(operand: int, problem: Problem, first: int) -> tuple[int, int]:
        """Return where a tile starts in its array and in shared memory, equally aligned."""
        start = problem.addresses[operand] + first * problem.length * sizes[operand]
        return start, region(problem, operand) + (start & (VECTOR_BYTES - 1))

    fetch = _copier("shared", "global", variant)
    deliver = _copier("global", "shared", variant)

    @device
    def copy_in(operand: int, problem: Problem, first: int, rows: int) -> None:
        start, tile = ends(operand, problem, first)
        fetch(tile, start, rows * problem.length * sizes[operand])

    @device
    def copy_out(output: int, problem: Problem, first: int, rows: int) -> None:
        start, tile = ends(inputs + output, problem, first)
        deliver(start, tile, rows * problem.length * sizes[inputs + output])

    @device
    def origin(operand: int, problem: Problem, first: int, row: int) -> Any:
        if operand < tiled:
            return ends(operand, problem, first)[1] + offset_of(row, problem.kept, operand)
        return problem.addresses[operand] + offset_of(first + row, problem.kept, operand)

    origins_of, options_of = unrolled([origin] * len(sizes)), row_reader(variant)

    @device
    def locate(problem: Problem, first: int, done: int, rows: int) -> Share:
        team, lane = divide(cuda.threadIdx.x, lanes)
        origins, busy = origins_of(problem, first, done + team), done + team < rows
        size, rank = (narrow(problem.length), lane) if busy else (0, IDLE)
        return Share(
            origins, options_of(problem, origins, busy), 0, 0, size, size, lane, 0, 1, rank
        )

    return unrolled([copy_in] * inputs), unrolled([copy_out] * (tiled - inputs)), locate


def _copier(to_space: str, from_space: str, variant: Variant) -> Function:
    """Return a block-wide `copy(to, source, size)` between equally aligned addresses."""
    copy_vector = memory.copier(to_space, from_space, VECTOR_BYTES, variant.capability)
    copy_byte = memory.copier(to_space, from_space, 1, variant.capability)

    @device
    def copy(to: int, source: int, size: int) -> None:
        head = min(-source & (VECTOR_BYTES - 1), size)
        body = (size - head) & -VECTOR_BYTES
        at = head + cuda.threadIdx.x * VECTOR_BYTES
        while narrow(at) < narrow(head + body):
            copy_vector(to + at, source + at, True)
            at += cuda.blockDim.x * VECTOR_BYTES
        at = cuda.threadIdx.x + (body if cuda.threadIdx.x >= head else 0)
        copy_byte(to + at, source + at, at < size)

    return copy
