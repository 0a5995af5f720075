"""Loops over a tile, in the two orders that the compiler can turn into vector instructions.

*Along*, a vector holds neighbours in one row. *Across*, it holds one element of each of several.
"""

from ..._operations.interface import Function, Real, RowStats, Sums
from ..._plan.table import CPU_ROW_SUM_LENGTH
from ..._support.dtypes import DTYPES
from ..units import OwnUnit, TileMaths
from ..workspace import CACHE_LINE
from .intrinsics import (
    add_in_any_order,
    fields_loader,
    fields_storer,
    header_at,
    operand_in,
    prefetch,
)
from .jit import jit
from .views import Tile, row_options_reader

Numbers = tuple[Real, ...]


def like_stats_of(unit: TileMaths | OwnUnit) -> RowStats:
    """Return row stats of zeros: the `like` argument that tells a loader which type to return."""
    sizes = unit.operation.sizes
    return tuple.__new__(sizes.stats_class, (DTYPES[unit.acc_dtype].type(0),) * sizes.stats)


def for_each_element(
    unit: TileMaths, body: Function, *, reads: int = 0, updates: int = 0
) -> Function:
    """Return `loop(tile, like_constant, like_running)`, which runs `body` on every element.

    Each row has a constant tuple, from field array `reads` on, and a running one, from `updates`
    on. `body(running, constant, tile, r, i, row)` returns the new running tuple. The loop's last
    two arguments only show the tuples' types.
    """
    read_options = row_options_reader(unit)
    load = fields_loader(unit.acc_dtype)
    store = fields_storer(unit.acc_dtype)

    def along(tile: Tile, like_constant: Numbers, like_running: Numbers) -> None:
        for r in range(tile.rows):
            row = read_options(tile, r, 0)
            constant = load(like_constant, tile.fields, reads, r)
            running = load(like_running, tile.fields, updates, r)
            for i in range(tile.elements):
                running = body(running, constant, tile, r, i, row)
            store(running, tile.fields, updates, r)

    def across(tile: Tile, like_constant: Numbers, like_running: Numbers) -> None:
        for i in range(tile.elements):
            for r in range(tile.rows):
                row = read_options(tile, r, 0)
                constant = load(like_constant, tile.fields, reads, r)
                running = load(like_running, tile.fields, updates, r)
                store(body(running, constant, tile, r, i, row), tile.fields, updates, r)

    return jit(along if unit.along else across)


def sum_of_elements(
    unit: TileMaths, terms: Function, zeros: Sums, like_maxima: Numbers
) -> Function:
    """Return `loop(tile)`, which adds `terms(maxima, tile, r, i, row)` to each row's sums."""
    read_options = row_options_reader(unit)
    load = fields_loader(unit.acc_dtype)
    store = fields_storer(unit.acc_dtype)
    max_field = unit.fields.max
    sums_field = unit.fields.sums

    def along(tile: Tile) -> None:
        for r in range(tile.rows):
            row = read_options(tile, r, 0)
            maxima = load(like_maxima, tile.fields, max_field, r)
            sums = load(zeros, tile.fields, sums_field, r)
            for first in range(0, tile.elements, CPU_ROW_SUM_LENGTH):
                end = min(first + CPU_ROW_SUM_LENGTH, tile.elements)
                _prefetch_next_tile(tile, r, first, end)
                of_run = zeros
                for i in range(first, end):
                    of_run = add_in_any_order(of_run, terms(maxima, tile, r, i, row))
                sums = add_in_any_order(sums, of_run)
            store(sums, tile.fields, sums_field, r)

    def across(tile: Tile) -> None:
        for first in range(0, tile.rows, CPU_ROW_SUM_LENGTH):
            end = min(first + CPU_ROW_SUM_LENGTH, tile.rows)
            for i in range(tile.elements):
                _prefetch_next_tile(tile, i, first, end)
                for r in range(first, end):
                    row = read_options(tile, r, 0)
                    maxima = load(like_maxima, tile.fields, max_field, r)
                    sums = load(zeros, tile.fields, sums_field, r)
                    sums = add_in_any_order(sums, terms(maxima, tile, r, i, row))
                    store(sums, tile.fields, sums_field, r)

    return jit(along if unit.along else across)


@jit
def _prefetch_next_tile(tile: Tile, outer: int, first: int, end: int) -> None:
    """Prefetch the same stretch of the next tile, since memory is idle during the exponentials."""
    header = header_at(tile.header)
    first_input = operand_in(tile.header, 0)
    row_stride = first_input.row_stride
    element_stride = first_input.element_stride
    to_next_tile = tile.rows * row_stride if header.tiles == 1 else tile.elements * element_stride
    pitch = row_stride if header.along else element_stride
    stride = element_stride if header.along else row_stride
    if 0 < stride <= 8:  # Elements have at most 8 bytes, so a larger stride means gaps.
        for offset in range(first * stride, end * stride, CACHE_LINE):
            prefetch(first_input.tile_address + to_next_tile + outer * pitch + offset)
