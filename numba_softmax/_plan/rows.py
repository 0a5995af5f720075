"""The rules that pick a tiling for rows that stay on the chip."""

from dataclasses import replace

from .._problem.layout import VECTOR_BYTES
from . import table
from .alignment import align, interleaved_rows
from .build import Tiling
from .config import WARP
from .costs import TilingCosts


def in_tile(costs: TilingCosts) -> Tiling | None:
    """Return a tiling that moves whole tiles through shared memory, or None.

    Tiles serve short rows, or a few interleaved columns, that cannot be cut into 16-byte vectors.
    """
    layout = costs.layout
    most = (
        table.MAX_SMALL_INTERLEAVED_ELEMENTS if costs.is_small else table.MAX_INTERLEAVED_ELEMENTS
    )
    if not 0 < interleaved_rows(layout) * layout.length <= most:
        return None
    least_bytes = interleaved_rows(layout) * layout.length * max(layout.itemsizes)
    if least_bytes * len(layout.itemsizes) > costs.staging_room(blocks_per_sm=1):
        return None
    if not _tile_pays(costs):
        return None
    block_size, tile_bytes = table.MODEST_TILE if costs.is_modest else table.TILES[costs.itemsize]
    if layout.is_columns and costs.per_row:
        block_size, tile_bytes = table.READ_ONLY_COLUMN_TILE
    tile_bytes = 0 if costs.is_small else tile_bytes  # With 0 bytes, each group takes just one row.
    for threads, elements in table.COLUMN_TILE_SPLITS if layout.is_columns else table.TILE_SPLITS:
        fits = elements * costs.element_registers <= table.MAX_TILE_FRAGMENT_REGISTERS
        if threads * elements >= layout.length and fits:
            return Tiling(
                "tile", threads, elements, block_size=block_size, staging_bytes=tile_bytes
            )
    return None


def _tile_pays(costs: TilingCosts) -> bool:
    """Whether a tile beats direct access.

    A tile mostly gains by turning partial stores into whole vectors. For loads, the L1 cache does
    much the same.
    """
    layout = costs.layout
    alignment = align(layout, as_columns=layout.is_columns)
    fills_vector = alignment.vector_size * max(layout.itemsizes) == VECTOR_BYTES
    is_modest_read = costs.per_row and costs.is_modest
    if layout.is_columns:
        fills_warp = layout.kept[0].size >= WARP
        # Half a vector is enough, since neighbouring lanes fill the sectors.
        has_vectors = fills_vector or 1 < alignment.vector_size == VECTOR_BYTES // 2 // max(
            layout.itemsizes
        )
        return not has_vectors and not is_modest_read and not (costs.per_row and fills_warp)
    if alignment.has_head_and_tail:
        return layout.length <= table.MAX_TILE_LENGTH_WITH_VECTORS[costs.itemsize]
    is_short = is_modest_read and layout.length * costs.itemsize <= table.MAX_UNTILED_READ_BYTES
    is_one_vector = costs.is_small and alignment.vector_size == layout.length
    return not (fills_vector or is_one_vector or is_short)


def in_general_kernel(costs: TilingCosts) -> Tiling | None:
    """Return a tiling that many shapes share, if the rows are few and short, or else None.

    Latency alone decides the time of such a call, so sharing a few kernels spares compiles. The
    length of attention's rows keeps changing, so attention counts more rows as few.
    """
    layout = costs.layout
    if layout.is_columns and layout.length > 1:  # Rows of 1 count as columns too.
        return None
    rows_per_sm = layout.rows / costs.gpu.sm_count
    is_attention = layout.operation.fusion.causal or layout.operation.fusion.has("scale")
    if rows_per_sm <= (table.FEW_ATTENTION_ROWS_PER_SM if is_attention else table.FEW_ROWS_PER_SM):
        # Without vectors, one kernel serves every alignment.
        by_elements = replace(costs, max_vector_size=1)
        scalars = min(table.FEW_ROWS_SCALARS, by_elements.fragment_vectors())
        if layout.length <= WARP * scalars:
            return by_elements.in_warps(WARP, scalars, table.WARP_BLOCK_SIZE)
        return in_warp(costs, min_threads=WARP)
    if is_attention and rows_per_sm <= table.SOME_ATTENTION_ROWS_PER_SM and layout.length > WARP:
        return in_warp(costs, table.ATTENTION_LANES[costs.alignment.has_head_and_tail])
    return None


def in_warp(costs: TilingCosts, min_threads: int = 1) -> Tiling | None:
    max_vectors = costs.fragment_vectors()
    if costs.per_row:  # With nothing to store, shuffles are most of the work: use the fewest lanes.
        alone = min(max_vectors, table.MAX_LONE_LANE_BYTES // (costs.vector_size * costs.itemsize))
        splits = [(1, 2**n) for n in range(alone.bit_length())] + [(2, alone)]
        splits += [(2**n, max_vectors) for n in range(1, WARP.bit_length())]
    else:
        in_elements = table.ROW_SPLITS[costs.itemsize]
        splits = [(threads, elements // costs.vector_size) for threads, elements in in_elements]
    if min_threads > 1:  # Kernels are being shared, so leave out the sizes in between.
        splits = [(threads, vectors) for threads, vectors in splits if vectors.bit_count() == 1]
    row_vectors = costs.part_vectors(in_warp=True)
    for threads, vectors in splits:
        if threads >= min_threads and threads * vectors >= row_vectors and vectors <= max_vectors:
            if vectors * costs.vector_size * costs.itemsize <= VECTOR_BYTES:
                return costs.in_warps(threads, vectors, table.ONE_VECTOR_BLOCK_SIZE)
            if threads == WARP and vectors >= table.LONE_WARP_VECTORS:
                return costs.in_warps(threads, vectors, WARP)
            return costs.in_warps(threads, vectors, table.WARP_BLOCK_SIZE)
    return None


def on_chip(costs: TilingCosts) -> Tiling | None:
    """Return a tiling in a block's registers or a cluster's registers or shared memory, or None."""
    if costs.per_row and not costs.is_modest:
        tiling = costs.in_one_block(table.MAX_READ_ONLY_BLOCK_SIZE)
        if tiling and _is_plain_loss_of_halves(costs):
            return tiling._replace(registers=table.PLAIN_LOSS_REGISTERS)
        return tiling
    may_halve = costs.is_small and costs.itemsize < 8  # float64's fragment is small already.
    if may_halve and (tiling := costs.in_one_block(table.MAX_LONE_BLOCK_SIZE, halved=True)):
        return tiling
    if costs.is_small or costs.per_row or costs.gpu.max_cluster_size == 1:
        max_block_size = table.MAX_LONE_BLOCK_SIZE
    else:
        max_block_size = table.MAX_BLOCK_SIZE[costs.itemsize]
    return costs.in_one_block(max_block_size) or in_cluster(costs)


def _is_plain_loss_of_halves(costs: TilingCosts) -> bool:
    operation = costs.layout.operation
    options = {*operation.fusion.scalars, *operation.fusion.arrays}
    has_only_max_and_sum = operation.sizes.state == 2  # The entropy needs a third number.
    return options == {"targets", "ignore_index"} and has_only_max_and_sum and costs.itemsize == 2


def in_cluster(costs: TilingCosts, min_size: int = 1) -> Tiling | None:
    """Return a tiling over the fewest blocks that keep each small, or None if none fits.

    A GPU without clusters gets one block.
    """
    sizes = [size for size in costs.cluster_sizes if size >= min_size]
    if costs.is_small:
        return _in_small_cluster(costs, sizes)

    vectors = costs.fragment_vectors()
    aim = table.CLUSTER_BLOCK_SIZE[costs.itemsize]
    parts = next((size for size in sizes if costs.threads(vectors, size) <= aim), sizes[-1])
    block_size = costs.threads(vectors, parts)
    in_registers = costs.in_registers(vectors, parts=parts)
    if not costs.can_stage:
        is_better_streamed = costs.per_row and block_size > table.MAX_CLUSTER_BLOCK_SIZE
        fits = block_size <= costs.max_threads(vectors)
        return in_registers if fits and not is_better_streamed else None
    prefers_staging = costs.itemsize in table.STAGED_ITEMSIZES and not costs.is_modest
    if block_size > table.MAX_CLUSTER_BLOCK_SIZE or prefers_staging:
        return _staged(costs, sizes)
    return in_registers


def _in_small_cluster(costs: TilingCosts, sizes: list[int]) -> Tiling | None:
    """A small array waits on latency, so take the largest cluster whose blocks each have a warp."""
    few = costs.layout.rows <= table.MAX_LARGEST_CLUSTERS
    most = table.CLUSTER_SIZES[-1] if few else table.MAX_SMALL_CLUSTER_SIZE
    most = min(most, max(costs.threads(costs.fragment_vectors()) // WARP, sizes[0]))
    parts = max(size for size in sizes if size <= most)
    for vectors in (costs.fragment_vectors(halved=True), costs.fragment_vectors()):
        max_block_size = min(table.MAX_SMALL_BLOCK_SIZE, costs.max_threads(vectors))
        if costs.threads(vectors, parts) <= max_block_size:
            return costs.in_registers(vectors, parts=parts)
    return None


def _staged(costs: TilingCosts, sizes: list[int]) -> Tiling | None:
    has_loss = "loss" in costs.layout.operation.fusion.row_outputs
    aim = table.LOSS_STAGED_BYTES if has_loss else table.STAGED_BYTES
    room = costs.staging_room(table.STAGED_BLOCKS_PER_SM)
    most = min(table.STAGED_SLACK * aim, room)
    parts = next((size for size in sizes if costs.staged_bytes(size) <= most), sizes[-1])
    if costs.staged_bytes(parts) > room:
        return None
    return costs.staged(parts, is_large=costs.staged_bytes(parts) > table.LARGE_STAGED_FACTOR * aim)
