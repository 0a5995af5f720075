"""Loops over a tile, in the two orders that the compiler can turn into vector instructions.

*Along*: the inner loop goes over a row's elements, so a vector holds neighbours in one row.
*Across*: the inner loop goes over the rows, so a vector holds one element from each of several.
"""

from collections.abc import Callable
from typing import Any, Protocol

from ..._operations.interface import OptionValues, Real, RowStats, Sums
from ..._support.dtypes import DTYPES
from ..table import CPU_ROW_SUM_LENGTH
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


class LoopBody(Protocol):
    def __call__(
        self, running: Any, constant: Any, tile: Tile, r: int, i: int, row: OptionValues, /
    ) -> Numbers:
        """Do the work for element `i` of row `r`, and return the row's new `running` tuple."""


class ElementLoop(Protocol):
    def __call__(self, tile: Tile, like_constant: Numbers, like_running: Numbers, /) -> None:
        """Run a `LoopBody` on every element. The two tuples only give the types of the body's."""


class Terms(Protocol):
    def __call__(self, maxima: Numbers, tile: Tile, r: int, i: int, row: OptionValues, /) -> Sums:
        """Return what element `i` of row `r` adds to each of the row's sums."""


def like_stats_of(unit: TileMaths | OwnUnit) -> RowStats:
    """Return row stats of zeros: the `like` argument that tells a loader which type to return."""
    sizes = unit.operation.sizes
    return tuple.__new__(sizes.stats_class, (DTYPES[unit.acc_dtype].type(0),) * sizes.stats)


def for_each_element(
    unit: TileMaths, body: LoopBody, *, reads: int = 0, updates: int = 0
) -> ElementLoop:
    """Return the loop that runs `body` on every element of a tile.

    Each row has two tuples in the field arrays, and either may be empty. The body only reads the
    `constant` one, which starts at field array number `reads`. It replaces the `running` one, which
    starts at number `updates`.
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
    unit: TileMaths, terms: Terms, zeros: Sums, like_maxima: Numbers
) -> Callable[[Tile], None]:
    """Return the loop that adds the terms of all of a tile's elements to their rows' sums.

    The rows' maxima and sums are in the field arrays. Along a row, each stretch of
    `CPU_ROW_SUM_LENGTH` elements is first summed by itself, which limits the rounding error. Across
    the rows, the same length only spaces out the prefetches.
    """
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
                of_stretch = zeros
                for i in range(first, end):
                    of_stretch = add_in_any_order(of_stretch, terms(maxima, tile, r, i, row))
                sums = add_in_any_order(sums, of_stretch)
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
    """Prefetch part of the first input's next tile, since memory is idle during the exponentials.

    The part is the indices `first` to `end` of the inner loop, at index `outer` of the outer loop.
    If a panel has only one tile, the next tile is that of the next panel.
    """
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
