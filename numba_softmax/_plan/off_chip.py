"""The rules for rows that are too long for a cluster, or are read only once anyway."""

from .._support.integers import ceil_div
from . import table
from .build import Tiling, resident_blocks
from .costs import TilingCosts


def off_chip(costs: TilingCosts) -> Tiling:
    gpu = costs.gpu
    parts = gpu.max_cluster_size
    room = costs.staging_room(table.STAGED_BLOCKS_PER_SM)
    fills_gpu = costs.layout.rows * parts >= table.STAGED_BLOCKS_PER_SM * gpu.sm_count
    is_worth_staging = room > table.MIN_CLUSTER_STAGED_SHARE * costs.staged_bytes(parts)
    if costs.can_stage and fills_gpu and is_worth_staging:
        block_size = table.ONLINE_BLOCK_SIZE
        return costs.in_blocks(
            "partly_shared", block_size, costs.fragment_vectors(), parts=parts, staging_bytes=room
        )
    if _has_many_rows(costs):
        return online(costs)
    return _streamed_in_cluster(costs) or over_grid(costs)


def _has_many_rows(costs: TilingCosts) -> bool:
    per_sm = table.READ_ONLY_ROWS_PER_SM if costs.per_row else table.ONLINE_ROWS_PER_SM
    return costs.layout.rows >= per_sm * costs.gpu.sm_count


def _streamed_vectors(costs: TilingCosts) -> int:
    """Return the vectors in a streamed row's fragment.

    Read-only float64 gets half its usual large fragment, which does not pay when it is streamed.
    """
    is_large = costs.per_row and costs.itemsize == 8
    return costs.fragment_vectors(halved=is_large)


def online(costs: TilingCosts) -> Tiling:
    vectors = _streamed_vectors(costs)
    row_threads = costs.threads(vectors)
    if costs.per_row and _has_many_rows(costs):
        block_size = next(size for most, size in table.READ_ONLY_BLOCK_SIZES if row_threads <= most)
        if costs.layout.rows < table.ONLINE_ROWS_PER_SM * costs.gpu.sm_count:
            block_size = min(row_threads, table.FEW_READ_ONLY_BLOCK_SIZE)
    else:
        block_size = min(row_threads, table.ONLINE_BLOCK_SIZE, costs.max_threads(vectors))
    registers = costs.registers(vectors)
    if costs.layout.operation.sizes.state >= table.LARGE_STATE:
        registers = max(registers, table.LARGE_STATE_REGISTERS)
    return costs.in_blocks("streamed", block_size, vectors, registers=registers)


def _streamed_in_cluster(costs: TilingCosts) -> Tiling | None:
    """Return a tiling that streams each row through the largest cluster, or None.

    Only a few rows are under way at a time, so much of each second read hits the L2 cache.
    """
    parts = costs.gpu.max_cluster_size
    vectors = costs.fragment_vectors()
    block_size = min(table.ONLINE_BLOCK_SIZE, costs.max_threads(vectors))
    fills_gpu = (
        costs.layout.rows * parts >= table.STREAMED_CLUSTER_BLOCKS_PER_SM * costs.gpu.sm_count
    )
    fragments = costs.threads(vectors, parts) // block_size
    if costs.per_row or parts == 1 or not fills_gpu or fragments < table.MIN_CLUSTER_FRAGMENTS:
        return None
    return costs.in_blocks("streamed", block_size, vectors, parts=parts)


def over_grid(costs: TilingCosts) -> Tiling:
    """Return a tiling that spreads each of a few rows over as many blocks as fill the GPU."""
    return in_grid_registers(costs) or _partly_staged_in_grid(costs) or in_two_launches(costs)


def in_grid_registers(costs: TilingCosts) -> Tiling | None:
    gpu = costs.gpu
    if costs.per_row or not gpu.has_cooperative_launch:
        return None
    vectors = costs.fragment_vectors()
    max_parts = max(ceil_div(costs.threads(vectors), table.MIN_GRID_BLOCK_SIZE), 2)
    for blocks_per_sm in table.GRID_BLOCKS_PER_SM:
        parts = min(blocks_per_sm * gpu.sm_count // costs.layout.rows, max_parts)
        if parts < 2 or (block_size := costs.threads(vectors, parts)) > table.ONLINE_BLOCK_SIZE:
            continue
        resident = resident_blocks(gpu, block_size, costs.registers(vectors), table.REDUCTION_BYTES)
        if costs.layout.rows * parts <= resident:
            return costs.in_registers(vectors, parts=parts, sync="grid")
    return None


def _partly_staged_in_grid(costs: TilingCosts) -> Tiling | None:
    gpu = costs.gpu
    parts = gpu.sm_count // costs.layout.rows
    room = int(table.GRID_STAGING_SHARE * costs.staging_room(blocks_per_sm=1))
    if (
        not gpu.has_cooperative_launch
        or parts < 2
        or costs.layout.rows * parts < table.MIN_WAVE_SHARE * gpu.sm_count
        or not costs.can_stage
        or room < table.MIN_GRID_STAGED_SHARE * costs.staged_bytes(parts)
    ):
        return None
    return costs.in_blocks(
        "partly_shared",
        table.ONLINE_BLOCK_SIZE,
        costs.fragment_vectors(),
        parts=parts,
        sync="grid",
        staging_bytes=room,
        registers=table.GRID_STAGED_REGISTERS,
    )


def in_two_launches(costs: TilingCosts) -> Tiling:
    """Return a tiling that streams a row's parts twice: to reduce them, and to store results.

    With nothing kept on the chip, two launches beat a grid-wide sync, and their blocks need not all
    be resident at once.
    """
    vectors = _streamed_vectors(costs)
    block_size = table.TWO_LAUNCH_BLOCK_SIZE
    wave = resident_blocks(costs.gpu, block_size, costs.registers(vectors))
    wave = min(wave, table.TWO_LAUNCH_BLOCKS_PER_SM * costs.gpu.sm_count)
    parts = wave // costs.layout.rows
    if costs.layout.rows * parts < table.MIN_WAVE_SHARE * wave:
        parts = ceil_div(table.TWO_LAUNCH_WAVES * wave, costs.layout.rows)
    parts = max(min(parts, costs.threads(vectors) // block_size), 2)
    block_size = min(block_size, costs.threads(vectors, parts))
    return costs.in_blocks("streamed", block_size, vectors, parts=parts, sync="launches")
