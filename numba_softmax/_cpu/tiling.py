"""Cutting a layout into panels of rows, tiles, parts and tasks for the CPU."""

import math
from typing import NamedTuple

from .._plan import table
from .._problem.layout import Dimension, Layout
from .._support.integers import ceil_div


class LoopNest(NamedTuple):
    """Dimensions, of which one is taken `step` indices at a time and the others one at a time."""

    dimensions: tuple[Dimension, ...]
    blocked: int  # Which one.
    step: int

    @property
    def blocked_dimension(self) -> Dimension:
        return self.dimensions[self.blocked]

    @property
    def counts(self) -> list[int]:
        counts = [dimension.size for dimension in self.dimensions]
        counts[self.blocked] = max(ceil_div(self.blocked_dimension.size, self.step), 1)
        return counts

    @property
    def iterations(self) -> int:
        return math.prod(self.counts)


class CpuTiling(NamedTuple):
    along: bool  # Whether vectors lie along a row, and not across the rows.
    panels: LoopNest
    tiles: LoopNest
    parts: int  # Tasks that share a panel.
    part_tiles: int  # A power of two, so that states combine in one order for any thread count.
    batch: int  # Tasks that a thread takes at a time.


def cpu_tiling(layout: Layout, threads: int) -> CpuTiling:
    no_elements = (Dimension(0, (0,) * len(layout.dtypes)),)
    panels = _loop_nest(layout.kept)
    tiles = _loop_nest(layout.reduced if layout.length else no_elements)
    rows = panels.blocked_dimension.size
    length = max(tiles.blocked_dimension.size, 1)
    leading = layout.operation.leading_operand
    row_stride = abs(panels.blocked_dimension.strides[leading]) or math.inf
    element_stride = abs(tiles.blocked_dimension.strides[leading]) or math.inf
    vector = table.CPU_VECTOR_SIZE
    is_columns = rows >= vector and row_stride < element_stride
    along = rows < vector or not (is_columns or length < table.CPU_SHORT_ROW)

    if is_columns:
        tile_length = min(length, table.CPU_COLUMN_RUN)
        tile_rows = table.CPU_MAX_COLUMNS
    elif layout.is_columns:  # Too few to fill a vector, but they share their cache lines.
        tile_length = min(length, table.CPU_TILE_ELEMENTS // min(rows, vector))
        tile_rows = vector
    else:
        tile_length = min(length, table.CPU_TILE_ELEMENTS)
        tile_rows = min(table.CPU_TILE_ELEMENTS // tile_length, table.CPU_MAX_SHORT_ROWS)
        tile_rows -= 0 if along else tile_rows % vector
    panels = panels._replace(step=min(tile_rows, rows))
    tiles = tiles._replace(step=tile_length)

    even_share = layout.rows * layout.length // (table.CPU_TASKS_PER_THREAD * threads)
    task_elements = min(max(even_share, table.CPU_MIN_TASK), table.CPU_MAX_TASK)
    # Columns side by side share pages, and it is slow for two threads to touch a new page at once.
    tile_elements = tile_length * (rows if is_columns else panels.step)
    max_parts = max(table.CPU_MAX_PARTS // panels.iterations, 1)
    part_tiles = max(task_elements // tile_elements, ceil_div(tiles.iterations, max_parts))
    part_tiles = min(1 << (part_tiles - 1).bit_length(), tiles.iterations)
    batch = ceil_div(task_elements, part_tiles * tile_length * panels.step)
    return CpuTiling(
        along, panels, tiles, ceil_div(tiles.iterations, part_tiles), part_tiles, batch
    )


def _loop_nest(dimensions: tuple[Dimension, ...]) -> LoopNest:
    """Block the innermost dimension that fills a vector, or else the longest."""
    sizes = [min(dimension.size, table.CPU_VECTOR_SIZE) for dimension in dimensions]
    return LoopNest(dimensions, sizes.index(max(sizes)), step=1)
