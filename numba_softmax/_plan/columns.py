"""The rules that pick a tiling for columns: the same order as for rows, with one more choice.

That is a group's *width*, the bytes that it takes side by side. A wide group coalesces well, and a
narrow one needs fewer threads to hold its columns. At each level the widest that fits is taken.
"""

from dataclasses import replace

from .._problem.layout import VECTOR_BYTES
from .._support.integers import ceil_div, round_up
from . import table
from .build import Tiling
from .config import WARP
from .costs import TilingCosts
from .off_chip import in_grid_registers, off_chip


def for_columns(rows: TilingCosts) -> Tiling:
    if tiling := _in_warp(rows) or _in_block(rows) or _in_several_blocks(rows):
        return tiling
    return off_chip(_by_width(rows, table.STREAMED_WIDTHS)[0])


def _by_width(
    rows: TilingCosts, widths: table.Widths, max_vector_size: int = table.MAX_COLUMN_VECTOR_SIZE
) -> list[TilingCosts]:
    """Return the costs of the widest useful group, and of its halves, within `widths`.

    It must not leave many threads idle, and its reduction buffers must fit in shared memory.
    """
    narrowest, widest = widths
    one_thread = replace(rows, threads_across=1, max_vector_size=max_vector_size)
    vector_bytes = one_thread.vector_size * rows.itemsize
    needed = ceil_div(rows.layout.kept[0].size, one_thread.vector_size)
    untrimmed = table.READ_ONLY_UNTRIMMED_WIDTH if rows.per_row else table.UNTRIMMED_WIDTH

    def is_too_wide(across: int) -> bool:
        is_padded = round_up(needed, across) > table.MAX_COLUMN_PADDING * needed
        return (
            across >= 2 * needed
            or across * vector_bytes > (min(untrimmed, widest) if is_padded else widest)
            or across * one_thread.slot_bytes > table.MAX_COLUMN_SLOT_BYTES
        )

    most = next((across for across in (32, 16, 8, 4, 2) if not is_too_wide(across)), 1)
    halves = [most >> n for n in range(most.bit_length())]
    acrosses = [across for across in halves if across * vector_bytes >= narrowest] or [most]
    return [replace(one_thread, threads_across=across) for across in acrosses]


def _is_bound_by_stores(rows: TilingCosts) -> bool:
    """Only then does a narrow group cost much."""
    return not (rows.per_row or rows.is_modest)


def _in_warp(rows: TilingCosts) -> Tiling | None:
    """Take the fewest lanes along a column that keep the fragment small, or else that hold it."""
    choices = _by_width(
        rows, table.LARGE_WARP_WIDTHS if _is_bound_by_stores(rows) else table.WARP_WIDTHS
    )
    widest = choices[0]
    full = widest.fragment_vectors()
    registers = table.SMALL_COLUMN_WARP_REGISTERS if rows.is_small else table.COLUMN_WARP_REGISTERS
    small = min(registers // (widest.vector_size * rows.element_registers), full)
    is_scalar = widest.vector_size == 1
    block_size = table.SCALAR_COLUMN_WARP_BLOCK_SIZE if is_scalar else table.WARP_BLOCK_SIZE
    for max_vectors in (full,) if rows.per_row else (small, full):
        for lanes in (1, 2, 4, 8, 16, 32):
            across = min(WARP // lanes, widest.threads_across)
            enough = [n for n in table.COLUMN_WARP_VECTORS if n * lanes >= rows.layout.length]
            if enough and enough[0] <= max_vectors and across >= choices[-1].threads_across:
                return replace(widest, threads_across=across).in_warps(lanes, enough[0], block_size)
    return None


def _in_block(rows: TilingCosts) -> Tiling | None:
    """A small block if there are enough to fill the GPU, or else a larger and narrow one."""
    gpu = rows.gpu
    prefers_cluster = _is_bound_by_stores(rows) and gpu.max_cluster_size > 1
    choices = _by_width(
        rows, table.LARGE_BLOCK_WIDTHS if prefers_cluster else table.BLOCK_WIDTHS[rows.itemsize]
    )
    narrowest = choices[-1]
    for costs in choices:
        fills_gpu = costs is narrowest or costs.groups >= gpu.sm_count
        if fills_gpu and (tiling := costs.in_one_block(table.MAX_COLUMN_BLOCK_SIZE)):
            return tiling
    is_too_few = narrowest.groups < table.MIN_LONE_BLOCKS_PER_SM * gpu.sm_count
    if prefers_cluster or (is_too_few and gpu.max_cluster_size > 1):
        return None
    return narrowest.in_one_block(table.MAX_LONE_BLOCK_SIZE)


def _in_several_blocks(rows: TilingCosts) -> Tiling | None:
    """Registers are the quickest, but they hold too little to keep a large array's memory busy."""
    modest_widths = table.MODEST_CLUSTER_WIDTHS[rows.itemsize]
    if rows.per_row:
        return _in_cluster_registers(rows, modest_widths) if rows.is_small else None
    if rows.is_modest:
        tiling = _in_cluster_registers(rows, modest_widths)
        if tiling := tiling or in_grid_registers(_by_width(rows, table.STREAMED_WIDTHS)[0]):
            return tiling
    if _by_width(rows, table.STAGED_WIDTHS, VECTOR_BYTES)[0].can_stage:
        return _staged(rows)
    return _in_cluster_registers(rows, table.LARGE_CLUSTER_WIDTHS)


def _in_cluster_registers(rows: TilingCosts, widths: table.Widths) -> Tiling | None:
    sizes = [size for size in rows.cluster_sizes if size > 1]
    for max_block_size in table.COLUMN_CLUSTER_BLOCK_SIZES:
        for costs in _by_width(rows, widths):
            vectors = costs.fragment_vectors()
            most = min(max_block_size, costs.max_threads(vectors))
            if fitting := [size for size in sizes if costs.threads(vectors, size) <= most]:
                return costs.in_registers(vectors, parts=_filling_gpu(costs, fitting))
    return None


def _staged(rows: TilingCosts) -> Tiling | None:
    """Only whole vectors can be staged, so these may be wider than in registers."""
    for costs in _by_width(rows, table.STAGED_WIDTHS, VECTOR_BYTES):
        most = min(table.MAX_COLUMN_STAGED_BYTES, costs.staging_room(table.STAGED_BLOCKS_PER_SM))
        if fitting := [size for size in rows.cluster_sizes if costs.staged_bytes(size) <= most]:
            near_aim = [n for n in fitting if costs.staged_bytes(n) <= table.COLUMN_STAGED_BYTES]
            parts = _filling_gpu(costs, near_aim or fitting[-1:])
            is_large = costs.staged_bytes(parts) > table.STAGED_SLACK * table.STAGED_BYTES
            return costs.staged(parts, is_large=is_large)
    return None


def _filling_gpu(costs: TilingCosts, sizes: list[int]) -> int:
    """Return the smallest of the cluster sizes that gives every SM a block, or else the largest."""
    return next((size for size in sizes if costs.groups * size >= costs.gpu.sm_count), sizes[-1])
