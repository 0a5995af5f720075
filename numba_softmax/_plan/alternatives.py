"""Every sensible tiling of a layout. `bench.tune` times these, and the rules pick among them."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from .._problem.layout import Layout
from .._problem.request import KERNELS
from .._support.integers import ceil_div
from . import table
from .alignment import interleaved_rows
from .build import Gpu, Plan, Sync, Tiling, resident_blocks
from .config import WARP
from .costs import TilingCosts
from .fold_choices import fold_tilings
from .heuristics import choose, plan_of
from .selection import other_tilings

POWERS = (1, 2, 4, 8, 16, 32)
COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # Of the vectors in a lane's fragment.
WARP_BLOCK_SIZES = (64, 128, 256)
LOOPING_BLOCK_SIZES = (128, 256, 512, 1024)  # For threads that take several fragments in turn.
GRID_BLOCKS_PER_SM = (1, 2, 4, 8)


def alternatives(layout: Layout, gpu: Gpu) -> list[Plan]:
    """Return plans with different launches. A ragged or batch-invariant call has no choice."""
    operation = layout.operation
    if (
        operation.has_segments
        or operation.fusion.batch_invariant
        or 0 in (layout.rows, layout.length)
    ):
        return []
    tilings = []
    for kernel in (None, *KERNELS):
        with suppress(ValueError):
            tilings.append(choose(layout, gpu, kernel))
    if operation.selects:
        tilings += other_tilings(TilingCosts(layout, gpu))
    else:
        tilings += _tiles(TilingCosts(layout, gpu))
        for costs in _ways_to_cut(layout, gpu):
            tilings += _in_warps(costs)
        if layout.is_columns:
            tilings += fold_tilings(layout, gpu)
        else:
            tilings += _in_blocks(TilingCosts(layout, gpu))
    plans: dict[object, Plan] = {}
    for tiling in tilings:
        with suppress(ValueError):  # Skip a tiling that breaks one of the GPU's limits.
            plan = plan_of(layout, gpu, tiling)
            plans.setdefault((plan.launches, plan.params), plan)
    return list(plans.values())


def _ways_to_cut(layout: Layout, gpu: Gpu) -> Iterator[TilingCosts]:
    """Yield costs: once for rows, and for columns once per vector size and threads across."""
    if not layout.is_columns:
        yield TilingCosts(layout, gpu)
        return
    for size in {TilingCosts(layout, gpu, 1, most).vector_size for most in (4, 8)}:
        needed = ceil_div(layout.kept[0].size, size)
        for across in POWERS:
            if min(needed, 4) // 2 <= across < 2 * needed:
                yield TilingCosts(layout, gpu, across, size)


def _tiles(costs: TilingCosts) -> Iterator[Tiling]:
    layout = costs.layout
    if not 0 < interleaved_rows(layout) * layout.length <= 2 * table.MAX_INTERLEAVED_ELEMENTS:
        return
    for lanes in POWERS:
        elements = next((count for count in COUNTS[1:] if count * lanes >= layout.length), 0)
        fits = 0 < elements * costs.element_registers <= table.MAX_TILE_FRAGMENT_REGISTERS
        if fits and (elements > 4 or lanes == 1):
            for block_size, kibibytes in product(WARP_BLOCK_SIZES, (4, 8, 16)):
                size = kibibytes * table.KIB
                yield Tiling("tile", lanes, elements, block_size=block_size, staging_bytes=size)


def _in_warps(costs: TilingCosts) -> Iterator[Tiling]:
    row_vectors = costs.part_vectors(in_warp=True)
    for lanes in POWERS:
        vectors = next((count for count in COUNTS if count * lanes >= row_vectors), 0)
        has_lanes = lanes * max(costs.threads_across, 1) <= WARP and lanes < 2 * row_vectors
        if has_lanes and 0 < _fragment_registers(costs, vectors) <= 64:
            yield from (costs.in_warps(lanes, vectors, size) for size in WARP_BLOCK_SIZES)


def _in_blocks(costs: TilingCosts) -> Iterator[Tiling]:
    gpu = costs.gpu
    for (parts, sync), vectors in product(_splits(costs, costs.layout.rows), POWERS):
        if costs.threads(1, parts) < (2 * WARP if parts == 1 else 8 * WARP):
            continue  # Too little work for a block.
        registers = _fragment_registers(costs, vectors)
        if 16 <= registers <= 64:
            yield costs.in_registers(vectors, parts=parts, sync=sync)
        if not 16 <= registers <= 32:
            continue
        for block_size in LOOPING_BLOCK_SIZES:
            fragments = costs.threads(vectors, parts) / block_size
            if fragments < 1.5:
                continue
            streamed = costs.in_blocks("streamed", block_size, vectors, parts=parts, sync=sync)
            if fragments <= 32:
                yield streamed._replace(storage="shared")
            if parts > 1 and costs.layout.rows >= 4 * resident_blocks(
                gpu, block_size, streamed.registers
            ):
                continue  # Whole rows fill the GPU already.
            yield streamed
            for blocks_per_sm in (1, 2):
                room = costs.staging_room(blocks_per_sm)
                if 512 <= block_size * blocks_per_sm <= 1024 and costs.staged_bytes(parts) > room:
                    yield streamed._replace(storage="partly_shared", staging_bytes=room)


def _splits(costs: TilingCosts, groups: int) -> list[tuple[int, Sync]]:
    """Return the ways to split a row: a number of parts, and how their blocks synchronise."""
    in_grid = sorted(
        {int(costs.gpu.sm_count * each / groups) for each in GRID_BLOCKS_PER_SM} - {0, 1}
    )
    splits: list[tuple[int, Sync]] = [(1, "cluster")]
    splits += [(parts, "launches") for parts in in_grid]
    if costs.layout.operation.reduces:
        splits += [(parts, "cluster") for parts in costs.cluster_sizes[1:]]
        splits += [(parts, "grid") for parts in in_grid if not costs.per_row]
    return splits


def _fragment_registers(costs: TilingCosts, vectors: int) -> int:
    return vectors * costs.vector_size * costs.element_registers
