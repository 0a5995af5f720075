"""Cutting a layout into panels of rows, tiles, parts and tasks for the CPU."""

import math
from typing import NamedTuple

from .._plan import table
from .._problem.layout import Dimension, Layout
from .._support.integers import ceil_div


class LoopNest(NamedTuple):
    """Nested loops. One dimension advances `block_length` indices at a time, the others one."""

    dimensions: tuple[Dimension, ...]
    blocked: int  # The index of the dimension that advances in blocks.
    blocked_dimension: Dimension
    block_length: int
    counts: list[int]  # Each dimension's iterations.
    iterations: int  # The product of `counts`.


class Sharing(NamedTuple):
    """How threads share a call's tasks."""

    pool_size: int
    threads: int
    batch: int  # Tasks that a thread claims at a time.
    job_tasks: int  # Tasks that the threads do before Python has a turn.


class CpuTiling(NamedTuple):
    along: bool  # Whether vectors lie along a row, and not across the rows.
    panels: LoopNest
    tiles: LoopNest
    parts: int  # Tasks that share a panel.
    part_tiles: int  # A power of two, so that states combine in one order for any thread count.
    sharing: Sharing


class _TileShape(NamedTuple):
    along: bool
    is_columns: bool  # Whether there are enough columns side by side to fill vectors.
    rows: int
    length: int


def cpu_tiling(layout: Layout, max_threads: int) -> CpuTiling:
    reduced = layout.reduced if layout.length else (Dimension(0, (0,) * len(layout.dtypes)),)
    across = _dimension_to_block(layout.kept)
    along_row = _dimension_to_block(reduced)
    rows = layout.kept[across].size
    tile = _tile_shape(layout, layout.kept[across], reduced[along_row])
    panels = _loop_nest(layout.kept, across, min(tile.rows, rows))
    tiles = _loop_nest(reduced, along_row, tile.length)

    elements = layout.rows * layout.length
    threads = threads_for(elements, max_threads)
    even_share = elements // (table.CPU_TASKS_PER_THREAD * threads) if threads > 1 else elements
    task_elements = min(max(even_share, table.CPU_BATCH), table.CPU_MAX_TASK)

    # Columns side by side share pages, and it is slow for two threads to touch a new page at once.
    tile_elements = tile.length * (rows if tile.is_columns else panels.block_length)
    max_parts = max(table.CPU_MAX_PARTS // panels.iterations, 1)
    part_tiles = max(task_elements // tile_elements, ceil_div(tiles.iterations, max_parts))
    part_tiles = min(1 << (part_tiles - 1).bit_length(), tiles.iterations)
    part_elements = part_tiles * tile.length * panels.block_length
    return CpuTiling(
        tile.along,
        panels,
        tiles,
        parts=ceil_div(tiles.iterations, part_tiles),
        part_tiles=part_tiles,
        sharing=sharing_of(part_elements, threads, max_threads),
    )


def threads_for(elements: int, max_threads: int) -> int:
    is_parallel = elements >= table.CPU_MIN_PARALLEL
    return min(max_threads, ceil_div(elements, table.CPU_BATCH)) if is_parallel else 1


def sharing_of(task_elements: int, threads: int, max_threads: int) -> Sharing:
    batch = max(table.CPU_BATCH // task_elements, 1)
    return Sharing(max_threads, threads, batch, threads * ceil_div(table.CPU_JOB, task_elements))


def _tile_shape(layout: Layout, across: Dimension, along_row: Dimension) -> _TileShape:
    """Return a tile's shape. Vectors lie along the rows, unless the rows are columns or short."""
    operation = layout.operation
    vector = table.CPU_VECTOR_SIZE
    length = max(along_row.size, 1)
    row_stride = abs(across.strides[operation.leading_operand]) or math.inf
    element_stride = abs(along_row.strides[operation.leading_operand]) or math.inf
    elements = layout.rows * layout.length
    is_small = layout.rows <= table.CPU_SMALL_ROWS and elements <= table.CPU_SMALL_ELEMENTS
    ignores_layout = is_small or operation.fusion.batch_invariant or operation.selects
    may_go_across = across.size >= vector and not ignores_layout

    is_columns = may_go_across and row_stride < element_stride
    along = not (is_columns or (may_go_across and length < table.CPU_SHORT_ROW))
    if is_columns:
        tile_length = min(length, table.CPU_COLUMN_SUM_LENGTH)
        tile_rows = table.CPU_MAX_COLUMNS
    elif layout.is_columns and not ignores_layout:
        # There are too few columns to fill a vector, but they share cache lines.
        tile_length = min(length, table.CPU_TILE_ELEMENTS // min(across.size, vector))
        tile_rows = vector
    else:
        tile_length = length if operation.selects else min(length, table.CPU_TILE_ELEMENTS)
        tile_rows = min(table.CPU_TILE_ELEMENTS // tile_length, table.CPU_MAX_SHORT_ROWS) or 1
        tile_rows -= 0 if along else tile_rows % vector
    return _TileShape(along, is_columns, tile_rows, tile_length)


def _dimension_to_block(dimensions: tuple[Dimension, ...]) -> int:
    """Return the index of the innermost dimension that fills a vector, or else of the longest."""
    sizes = [min(dimension.size, table.CPU_VECTOR_SIZE) for dimension in dimensions]
    return sizes.index(max(sizes))


def _loop_nest(dimensions: tuple[Dimension, ...], blocked: int, block_length: int) -> LoopNest:
    counts = [dimension.size for dimension in dimensions]
    counts[blocked] = max(ceil_div(counts[blocked], block_length), 1)
    return LoopNest(
        dimensions, blocked, dimensions[blocked], block_length, counts, math.prod(counts)
    )
