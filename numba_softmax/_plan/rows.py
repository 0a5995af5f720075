"""The rules that pick a tiling for rows that stay on the chip."""

from dataclasses import replace

from . import table
from .build import Tiling
from .config import WARP
from .costs import TilingCosts
from .off_chip import off_chip


def in_general_kernel(costs: TilingCosts) -> Tiling | None:
    """Return a tiling that many shapes share, if the rows are few, or else None.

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
        return in_warp(costs, min_threads=WARP) or for_long_rows(costs)
    if is_attention and layout.length > WARP:
        lanes = table.ATTENTION_LANES[costs.alignment.has_head_and_tail]
        is_many = rows_per_sm > table.SOME_ATTENTION_ROWS_PER_SM
        return in_warp(costs, 1 if is_many else lanes) or for_long_rows(costs)
    return None


def in_warp(costs: TilingCosts, min_threads: int = 1) -> Tiling | None:
    """Return the first of `table.ROW_SPLITS` with this many lanes that holds the row, or None."""
    row_vectors = costs.part_vectors(in_warp=True)
    largest = WARP, costs.fragment_vectors() * costs.vector_size
    for threads, elements in (*table.ROW_SPLITS[costs.itemsize], largest):
        vectors = elements // costs.vector_size
        if threads < min_threads or (min_threads > 1 and vectors.bit_count() > 1):
            continue  # Kernels are being shared, so the sizes in between are left out.
        if threads * vectors >= row_vectors and vectors <= costs.fragment_vectors():
            is_lone = threads == WARP and vectors >= table.LONE_WARP_VECTORS
            return costs.in_warps(threads, vectors, WARP if is_lone else table.WARP_BLOCK_SIZE)
    return None


def for_long_rows(costs: TilingCosts) -> Tiling:
    return on_chip(costs) or off_chip(costs)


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
