"""Loops over a tile, in the two orders that the compiler can turn into vector instructions.

*Along*, a vector holds neighbours in one row. *Across*, it holds one element of each of several.
"""

from typing import Any

from ..._operations import Function
from ..desk import CACHE_LINE, PEAK, SUMS
from .intrinsics import add_in_any_order, desk_at, get, inlined, jit, prefetch, put
from .windows import Tile, Windows

# Elements in the inner loop of a sum. Longer running sums lose accuracy where vectors are narrow.
STRETCH = 512


def sweep(windows: Windows, step: Function, given: int = 0, changed: int = 0) -> Function:
    """Return `f(tile, given, state)`, which runs `step` on every element of the tile.

    Each track has two tuples in the lines, from line `given` and from line `changed`. The step
    reads the first and returns the second anew. The arguments only show the tuples' types.
    """
    read_row = windows.row()

    def along(tile: Tile, like_given: Any, like_state: Any) -> None:
        for t in range(tile.tracks):
            row, facts = read_row(tile, t, 0), get(like_given, tile.lines, given, t)
            state = get(like_state, tile.lines, changed, t)
            for i in range(tile.elements):
                state = step(state, facts, tile, t, i, row)
            put(state, tile.lines, changed, t)

    def across(tile: Tile, like_given: Any, like_state: Any) -> None:
        for i in range(tile.elements):
            for t in range(tile.tracks):
                row, facts = read_row(tile, t, 0), get(like_given, tile.lines, given, t)
                state = get(like_state, tile.lines, changed, t)
                put(step(state, facts, tile, t, i, row), tile.lines, changed, t)

    return inlined(along if windows.unit.along else across)


def total(windows: Windows, terms: Function, zeros: Any) -> Function:
    """Return a sweep that adds each element's `terms`, given its track's peak, to the sums."""
    read_row = windows.row()

    def along(tile: Tile, like_peak: Any, like_sums: Any) -> None:
        for t in range(tile.tracks):
            row, peak = read_row(tile, t, 0), get(like_peak, tile.lines, PEAK, t)
            sums = get(like_sums, tile.lines, SUMS, t)
            for first in range(0, tile.elements, STRETCH):
                recent, last = zeros, min(first + STRETCH, tile.elements)
                _look_ahead(tile, t, first, last)
                for i in range(first, last):
                    recent = add_in_any_order(recent, terms(peak, tile, t, i, row))
                sums = add_in_any_order(sums, recent)
            put(sums, tile.lines, SUMS, t)

    def across(tile: Tile, like_peak: Any, like_sums: Any) -> None:
        for first in range(0, tile.tracks, STRETCH):
            last = min(first + STRETCH, tile.tracks)
            for i in range(tile.elements):
                _look_ahead(tile, i, first, last)
                for t in range(first, last):
                    row, peak = read_row(tile, t, 0), get(like_peak, tile.lines, PEAK, t)
                    sums = get(like_sums, tile.lines, SUMS, t)
                    put(add_in_any_order(sums, terms(peak, tile, t, i, row)), tile.lines, SUMS, t)

    return inlined(along if windows.unit.along else across)


@jit
def _look_ahead(tile: Tile, outer: int, first: int, last: int) -> None:
    """Fetch the same stretch of the next tile, for memory is idle while exponentials are taken."""
    desk = desk_at(tile.desk)
    pitch, stride = desk.track_stride[0], desk.element_stride[0]
    onward = tile.tracks * pitch if desk.tiles == 1 else tile.elements * stride
    if not desk.along:
        pitch, stride = stride, pitch
    if 0 < stride <= 8:
        for offset in range(first * stride, last * stride, CACHE_LINE):
            prefetch(desk.place[0] + onward + outer * pitch + offset)
