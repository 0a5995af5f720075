"""Cutting a layout into the panels, tiles and parts that `__init__.py` draws."""

import math
from typing import NamedTuple

from .._problem.layout import Dimension, Layout
from .._support.integers import ceil_div
from . import table


class LoopNest(NamedTuple):
    """The loops that visit every panel of a call, or every tile of a panel.

    One dimension is *blocked*: each iteration takes `block_length` of its indices, which are a
    panel's rows or a tile's elements. Each other dimension advances one index at a time.
    """

    dimensions: tuple[Dimension, ...]  # Innermost first.
    blocked: int  # The blocked dimension's index.
    blocked_dimension: Dimension
    block_length: int
    counts: list[int]  # Each dimension's iterations.
    iterations: int  # The number of panels, or of tiles: the product of `counts`.


class Sharing(NamedTuple):
    """How threads share a call's tasks."""

    pool_size: int  # The threads that the process may use, which says which pool to take.
    threads: int  # The threads that this call uses. Both counts include the caller's.
    batch: int  # The tasks that a thread claims at a time.
    job_tasks: int  # The tasks in one job. Between two jobs, Python can handle Ctrl-C.


class CpuTiling(NamedTuple):
    along: bool  # Whether vectors lie along a row, and not across the rows.
    panels: LoopNest
    tiles: LoopNest
    parts: int  # The number of parts in a panel.
    # The tiles in a part. Where there are several parts it is a power of two. The tiles' states
    # then combine in the same pairs for any number of threads, so the result has the same bits.
    part_tiles: int
    sharing: Sharing


class _TileShape(NamedTuple):
    along: bool
    is_columns: bool  # Whether the rows are columns, with enough side by side to fill vectors.
    rows: int  # The most rows in a panel.
    length: int  # The most elements of each row in a tile.


def cpu_tiling(layout: Layout, max_threads: int) -> CpuTiling:
    # An empty row still needs a dimension to loop over.
    reduced = layout.reduced if layout.length else (Dimension(0, (0,) * len(layout.dtypes)),)
    across = _dimension_to_block(layout.kept)
    along_row = _dimension_to_block(reduced)
    rows = layout.kept[across].size
    tile = _tile_shape(layout, layout.kept[across], reduced[along_row])
    panels = _loop_nest(layout.kept, across, min(tile.rows, rows))
    tiles = _loop_nest(reduced, along_row, tile.length)

    # Aim for tasks that are small enough for each thread to get a few.
    elements = layout.rows * layout.length
    threads = threads_for(elements, max_threads)
    even_share = elements // (table.CPU_TASKS_PER_THREAD * threads) if threads > 1 else elements
    task_elements = min(max(even_share, table.CPU_BATCH), table.CPU_MAX_TASK)

    # Columns side by side share pages, and it is slow for two threads to touch a new page at once.
    # So a tile of columns counts as wide as all of them, which favours cutting along their length.
    tile_elements = tile.length * (rows if tile.is_columns else panels.block_length)
    max_parts = max(table.CPU_MAX_PARTS // panels.iterations, 1)
    part_tiles = max(task_elements // tile_elements, ceil_div(tiles.iterations, max_parts))
    part_tiles = min(1 << (part_tiles - 1).bit_length(), tiles.iterations)
    part_elements = part_tiles * tile.length * panels.block_length
    return CpuTiling(
        along=tile.along,
        panels=panels,
        tiles=tiles,
        parts=ceil_div(tiles.iterations, part_tiles),
        part_tiles=part_tiles,
        sharing=sharing_of(part_elements, threads, max_threads),
    )


def threads_for(elements: int, max_threads: int) -> int:
    """Return how many threads are worth using for this many elements."""
    is_parallel = elements >= table.CPU_MIN_PARALLEL
    return min(max_threads, ceil_div(elements, table.CPU_BATCH)) if is_parallel else 1


def sharing_of(task_elements: int, threads: int, max_threads: int) -> Sharing:
    return Sharing(
        pool_size=max_threads,
        threads=threads,
        batch=max(table.CPU_BATCH // task_elements, 1),
        job_tasks=threads * ceil_div(table.CPU_JOB, task_elements),
    )


def _tile_shape(layout: Layout, across: Dimension, along_row: Dimension) -> _TileShape:
    """Return a tile's shape. Vectors lie along the rows, unless the rows are columns or short.

    `across` is the blocked dimension that numbers the rows, and `along_row` the one within a row.
    """
    operation = layout.operation
    vector = table.CPU_VECTOR_SIZE
    length = max(along_row.size, 1)
    row_stride = abs(across.strides[operation.leading_operand]) or math.inf
    element_stride = abs(along_row.strides[operation.leading_operand]) or math.inf
    elements = layout.rows * layout.length
    is_small = layout.rows <= table.CPU_SMALL_ROWS and elements <= table.CPU_SMALL_ELEMENTS
    # These go along their rows in any layout: a small array to save a second compile, a
    # batch-invariant call to keep one order of its sums, and a selection as it needs whole rows.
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
        if not along:  # Each lane of a vector has a row, so take whole vectors of them.
            tile_rows -= tile_rows % vector
    return _TileShape(along=along, is_columns=is_columns, rows=tile_rows, length=tile_length)


def _dimension_to_block(dimensions: tuple[Dimension, ...]) -> int:
    """Return the index of the innermost dimension that fills a vector, or else of the longest."""
    sizes = [min(dimension.size, table.CPU_VECTOR_SIZE) for dimension in dimensions]
    return sizes.index(max(sizes))


def _loop_nest(dimensions: tuple[Dimension, ...], blocked: int, block_length: int) -> LoopNest:
    counts = [dimension.size for dimension in dimensions]
    counts[blocked] = max(ceil_div(counts[blocked], block_length), 1)
    return LoopNest(
        dimensions=dimensions,
        blocked=blocked,
        blocked_dimension=dimensions[blocked],
        block_length=block_length,
        counts=counts,
        iterations=math.prod(counts),
    )
