"""Every sensible plan for a layout, for `bench.tune` to time against the planner's own."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, product

from .._problem.layout import Layout
from .._problem.request import KERNELS
from . import menu
from .add_ons import own_kernels_of
from .build import Gpu, Plan, Sync, Tiling, resident_blocks
from .config import WARP
from .costs import TilingCosts
from .heuristics import choose, plans_of

VECTORS = (1, 2, 3, 4, 6, 8, 16, 32)  # The sizes of a fragment that are tried.
LOOPING_BLOCK_SIZES = (128, 256, 512, 1024)  # For threads that take several fragments in turn.
GRID_BLOCKS_PER_SM = (1, 2, 4, 8)  # For rows that are split over the grid.
FRAGMENT_REGISTERS = range(16, 65)  # For a row that stays in registers.
LOOPING_FRAGMENT_REGISTERS = range(16, 33)
MIN_LOOPING_FRAGMENTS = 1.5  # For each thread. With fewer, the row might as well be in registers.
MAX_STAGED_FRAGMENTS = 32
PARTLY_STAGED_THREADS_PER_SM = range(512, 1025)
FULL_GPU_WAVES = 4  # Rows that fill the GPU this many times over gain nothing from being split.


def alternatives(layout: Layout, gpu: Gpu) -> list[Plan]:
    """Return the plans that differ in their launches. A batch-invariant call has none."""
    operation, costs = layout.operation, TilingCosts(layout, gpu)
    is_empty = 0 in (layout.rows, layout.length)
    if operation.fusion.batch_invariant or is_empty:
        return []
    if add_on := own_kernels_of(operation):
        return add_on.alternatives(layout, gpu)
    tilings = best_of_each_kernel(partial(choose, layout, gpu))
    if layout.is_columns:
        tilings += (tiling for _, tiling in chain(menu.in_tiles(costs), menu.for_columns(costs)))
    else:
        tilings += chain(_in_blocks(costs), (tiling for _, tiling in menu.for_rows(costs)))
    return plans_of(layout, gpu, tilings)


def best_of_each_kernel(choose: Callable[[str | None], Tiling]) -> list[Tiling]:
    """Return the tiling that `choose` gives by default, and for each kernel that can serve."""
    tilings = []
    for kernel in (None, *KERNELS):
        with suppress(ValueError):
            tilings.append(choose(kernel))
    return tilings


def _in_blocks(costs: TilingCosts) -> Iterator[Tiling]:
    """Yield the tilings that give each row a block or more, with every kind of storage."""
    gpu = costs.gpu
    for (parts, sync), vectors in product(_splits(costs, costs.layout.rows), VECTORS):
        if costs.threads(1, parts) < (2 * WARP if parts == 1 else 8 * WARP):
            continue  # Too little work for a block.
        registers = vectors * costs.vector_size * costs.element_registers
        if registers in FRAGMENT_REGISTERS:
            yield costs.in_registers(vectors, parts=parts, sync=sync)
        if registers not in LOOPING_FRAGMENT_REGISTERS or vectors.bit_count() > 1:
            continue
        for block_size in LOOPING_BLOCK_SIZES:
            fragments = costs.threads(vectors, parts) / block_size
            if fragments < MIN_LOOPING_FRAGMENTS:
                continue
            streamed = costs.in_blocks("streamed", block_size, vectors, parts=parts, sync=sync)
            if fragments <= MAX_STAGED_FRAGMENTS:
                yield streamed._replace(storage="shared")
            wave = resident_blocks(gpu, block_size, streamed.registers)
            if parts > 1 and costs.layout.rows >= FULL_GPU_WAVES * wave:
                continue
            yield streamed
            for blocks_per_sm in (1, 2):
                room = costs.staging_room(blocks_per_sm)
                fills_sm = block_size * blocks_per_sm in PARTLY_STAGED_THREADS_PER_SM
                if fills_sm and costs.staged_bytes(parts) > room:
                    yield streamed._replace(storage="partly_shared", staging_bytes=room)


def _splits(costs: TilingCosts, rows: int) -> list[tuple[int, Sync]]:
    """Return the ways to split a row: a number of parts, and how their blocks synchronise."""
    in_grid = sorted(
        {int(costs.gpu.sm_count * each / rows) for each in GRID_BLOCKS_PER_SM} - {0, 1}
    )
    splits: list[tuple[int, Sync]] = [(1, "cluster")]
    splits += [(parts, "launches") for parts in in_grid]
    if costs.layout.operation.reduces:
        splits += [(parts, "cluster") for parts in costs.gpu.cluster_sizes()[1:]]
        splits += [(parts, "grid") for parts in in_grid if not costs.is_read_only]
    return splits
