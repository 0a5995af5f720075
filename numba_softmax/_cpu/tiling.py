"""Cutting a layout into teams, tiles, parts and tasks for the CPU. Its tuned values are here."""

import math
from typing import NamedTuple

from .._layout import Dimension, Layout, ceil_div
from .desk import MOST_TRACKS

VECTOR = 16  # Elements in the widest one. An inner loop that is shorter runs one at a time.
SHORT_ROW = 32  # Shorter rows are turned on their side, so that each lane of a vector has one.
TILE = 4096  # Elements, so that a tile stays in the nearest cache.
MOST_SHORT_ROWS = 1024  # In a tile, so that their summaries stay there with it.
DEEPEST_COLUMN = 32  # Elements of one track in a tile. Longer running sums lose accuracy.
SMALLEST_TASK, LARGEST_TASK = 2**18, 2**22  # Worth waking a thread; soon over after Ctrl-C.
TASKS_PER_THREAD = 2
MOST_POSTS = 512  # Summaries of parts, over all teams.


class Cut(NamedTuple):
    """Dimensions, of which one is taken `step` at a time and the others one at a time."""

    dimensions: tuple[Dimension, ...]
    chosen: int
    step: int

    @property
    def run(self) -> Dimension:
        return self.dimensions[self.chosen]

    @property
    def counts(self) -> list[int]:
        counts = [dimension.size for dimension in self.dimensions]
        counts[self.chosen] = max(ceil_div(self.run.size, self.step), 1)
        return counts

    @property
    def pieces(self) -> int:
        return math.prod(self.counts)


class Tiling(NamedTuple):
    along: bool
    teams: Cut
    tiles: Cut
    parts: int  # Tasks that share a team.
    span: int  # Tiles in a part: a power of two, so the order of merges ignores the thread count.
    batch: int  # Teams, or parts of them, that a thread takes at a time.


def tile(layout: Layout, threads: int) -> Tiling:
    nothing = (Dimension(0, (0,) * len(layout.types)),)
    teams, tiles = _cut(layout.kept), _cut(layout.reduced if layout.length else nothing)
    rows, length = teams.run.size, max(tiles.run.size, 1)
    strides = [abs(cut.run.strides[layout.guide]) or math.inf for cut in (teams, tiles)]
    columns = rows >= VECTOR and strides[0] < strides[1]
    along = rows < VECTOR or not (columns or length < SHORT_ROW)

    if columns:
        depth, tracks = min(length, DEEPEST_COLUMN), MOST_TRACKS
    elif layout.columns:  # Too few to fill a vector, but they share their cache lines.
        depth, tracks = min(length, TILE // min(rows, VECTOR)), VECTOR
    else:
        depth = min(length, TILE)
        tracks = min(TILE // depth, MOST_SHORT_ROWS)
        tracks -= 0 if along else tracks % VECTOR
    teams, tiles = teams._replace(step=min(tracks, rows)), tiles._replace(step=depth)

    work, count = layout.rows * layout.length, tiles.pieces
    task = min(max(work // (TASKS_PER_THREAD * threads), SMALLEST_TASK), LARGEST_TASK)
    # Columns side by side share pages, and it is slow for two threads to touch a new page at once.
    size = depth * (rows if columns else teams.step)
    span = max(task // size, ceil_div(count, max(MOST_POSTS // teams.pieces, 1)))
    span = min(1 << (span - 1).bit_length(), count)
    batch = ceil_div(task, span * depth * teams.step)
    return Tiling(along, teams, tiles, ceil_div(count, span), span, batch)


def _cut(dimensions: tuple[Dimension, ...]) -> Cut:
    """Loop over the innermost dimension that fills a vector, or else over the longest."""
    sizes = [min(dimension.size, VECTOR) for dimension in dimensions]
    return Cut(dimensions, sizes.index(max(sizes)), 1)
