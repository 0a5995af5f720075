"""The rules that pick a tiling for long rows, for few rows, and for a batch-invariant call.

They keep a row in the fastest place that has room for it: a warp's or a block's registers, or else
a cluster's registers or shared memory. Only a row that fits nowhere on the chip is read twice.
A rule returns None if it does not apply. `table.py` explains the numbers, "small" and "modest".
"""

from dataclasses import replace

from .._support.dtypes import SIZES
from .._support.integers import ceil_div
from . import table
from .build import Tiling, resident_blocks
from .config import WARP
from .costs import TilingCosts


def in_general_kernel(costs: TilingCosts) -> Tiling | None:
    """Return a tiling whose kernel many shapes share, for a call with few rows or for attention.

    With few rows, latency alone decides the time, so a kernel that fits the row more closely would
    gain little. Attention, which is any call with `scale` or `causal`, keeps changing the length of
    its rows. In both cases it is better to compile only a few kernels.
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
    """Return the first of `table.ROW_SPLITS` that holds the row and has at least `min_threads`."""
    row_vectors = costs.part_vectors(in_warp=True)
    largest = WARP, costs.fragment_vectors() * costs.vector_size
    for threads, elements in (*table.ROW_SPLITS[costs.itemsize], largest):
        vectors = elements // costs.vector_size
        if threads < min_threads or (min_threads > 1 and vectors.bit_count() > 1):
            continue  # With a `min_threads` the aim is to share kernels, so take only powers of 2.
        if threads * vectors >= row_vectors and vectors <= costs.fragment_vectors():
            is_lone = threads == WARP and vectors >= table.LONE_WARP_VECTORS
            return costs.in_warps(threads, vectors, WARP if is_lone else table.WARP_BLOCK_SIZE)
    return None


def for_long_rows(costs: TilingCosts) -> Tiling:
    """Try a block, then a cluster, and then the tilings for rows that do not fit on the chip."""
    if costs.is_read_only and not costs.is_modest:
        return _read_only_in_block(costs) or off_chip(costs)
    tiling = _in_block(costs) or in_cluster(costs)
    if tiling and tiling.storage == "shared" and _leaves_sms_idle(costs, tiling.parts):
        return in_grid_registers(costs) or tiling
    return tiling or off_chip(costs)


def _leaves_sms_idle(costs: TilingCosts, cluster_size: int) -> bool:
    """Whether the GPU has such clusters, and one for each row would still leave some SMs idle."""
    has_such_clusters = 1 < cluster_size <= costs.gpu.max_cluster_size
    return has_such_clusters and costs.layout.rows * cluster_size < costs.gpu.sm_count


def _in_block(costs: TilingCosts) -> Tiling | None:
    """Return a tiling in one block's registers, or None if more blocks should share the row."""
    usual, most = costs.fragment_vectors(), table.MAX_LONE_BLOCK_SIZE
    if costs.is_small:
        # A float64 fragment is too small to halve, unless the call is read-only.
        may_halve = costs.itemsize < 8 or costs.is_read_only
        if may_halve and (tiling := costs.in_one_block(most, costs.fragment_vectors(0.5))):
            return tiling
        is_quicker_split = _leaves_sms_idle(costs, table.MIN_SMALL_CLUSTER_SIZE)
        return costs.in_one_block(table.QUICK_BLOCK_SIZE if is_quicker_split else most, usual)
    if costs.is_read_only or costs.gpu.max_cluster_size == 1:
        return costs.in_one_block(most, usual)
    if costs.itemsize == 8 and costs.threads(usual) in table.CROWDED_FLOAT64_THREADS:
        return costs.in_one_block(most, costs.fragment_vectors(1.5))
    tiling = costs.in_one_block(table.MAX_BLOCK_SIZE[costs.itemsize], usual)
    operation, fusion = costs.layout.operation, costs.layout.operation.fusion
    is_capped = operation.name == "softmax" and fusion.has("softcap") and costs.itemsize == 2
    would_spill = fusion.arrays or fusion.causal or costs.alignment.has_head_and_tail
    if tiling and is_capped and not would_spill:
        return tiling._replace(registers=table.CAPPED_SOFTMAX_REGISTERS)
    return tiling


def _read_only_in_block(costs: TilingCosts) -> Tiling | None:
    operation, usual = costs.layout.operation, costs.fragment_vectors()
    tiling = costs.in_one_block(table.MAX_READ_ONLY_BLOCK_SIZE, usual)
    options = {*operation.fusion.scalars, *operation.fusion.arrays} - {"targets", "ignore_index"}
    has_only_max_and_sum = operation.sizes.state == 2  # The entropy needs a third number.
    if not tiling or costs.itemsize > 2 or options or not has_only_max_and_sum:
        return tiling
    # With 16-bit floats the arithmetic takes about as long as the loads, so padding costs time.
    more = costs.fragment_vectors(1.5)
    if costs.threads(more) * more < costs.threads(usual) * usual:
        return costs.in_registers(more)
    return tiling._replace(registers=table.PLAIN_READ_ONLY_REGISTERS)


def in_cluster(costs: TilingCosts, min_size: int = 1) -> Tiling | None:
    """Return a tiling that keeps a row in a cluster's registers or shared memory, or None.

    It takes the smallest cluster whose blocks stay within the sizes that `table.py` aims for.
    `min_size` is the fewest blocks to consider. A GPU without clusters gets one block.
    """
    sizes = [size for size in costs.gpu.cluster_sizes() if size >= min_size]
    if costs.is_small:
        return _in_small_cluster(costs, sizes)

    vectors = costs.fragment_vectors()
    aim = table.CLUSTER_BLOCK_SIZE[costs.itemsize]
    parts = next((size for size in sizes if costs.threads(vectors, size) <= aim), sizes[-1])
    block_size = costs.threads(vectors, parts)
    in_registers = costs.in_registers(vectors, parts=parts)
    if not costs.can_stage:
        is_better_streamed = costs.is_read_only and block_size > table.MAX_CLUSTER_BLOCK_SIZE
        fits = block_size <= costs.max_threads(vectors)
        return in_registers if fits and not is_better_streamed else None
    prefers_staging = costs.itemsize in table.STAGED_ITEMSIZES and not costs.is_modest
    if block_size > table.MAX_CLUSTER_BLOCK_SIZE or prefers_staging:
        return _staged(costs, sizes)
    return in_registers


def _in_small_cluster(costs: TilingCosts, sizes: list[int]) -> Tiling | None:
    """A small array waits on latency, so take the largest cluster whose blocks each have a warp."""
    usual, halved = costs.fragment_vectors(), costs.fragment_vectors(0.5)
    is_long = costs.threads(usual, table.MAX_SMALL_CLUSTER_SIZE) > table.QUICK_BLOCK_SIZE
    may_be_largest = is_long or costs.layout.rows <= table.MAX_LARGEST_CLUSTERS
    max_parts = table.CLUSTER_SIZES[-1] if may_be_largest else table.MAX_SMALL_CLUSTER_SIZE
    max_parts = min(max_parts, max(costs.threads(usual) // WARP, sizes[0]))
    parts = max(size for size in sizes if size <= max_parts)
    for vectors, limit in (halved, table.QUICK_BLOCK_SIZE), (usual, table.MAX_SMALL_BLOCK_SIZE):
        if costs.threads(vectors, parts) <= min(limit, costs.max_threads(vectors)):
            return costs.in_registers(vectors, parts=parts)
    return None


def _staged(costs: TilingCosts, sizes: list[int]) -> Tiling | None:
    """Return a tiling that stages a row in a cluster, or None if even the largest has no room.

    It takes the smallest cluster in which a block stages no more than about `aim` bytes.
    """
    has_loss = "loss" in costs.layout.operation.fusion.row_outputs
    aim = table.LOSS_STAGED_BYTES if has_loss else table.STAGED_BYTES
    room = costs.staging_room(table.STAGED_BLOCKS_PER_SM)
    most = min(table.STAGED_SLACK * aim, room)
    parts = next((size for size in sizes if costs.staged_bytes(size) <= most), sizes[-1])
    if costs.staged_bytes(parts) > room:
        return None
    return costs.staged(parts, is_large=costs.staged_bytes(parts) > table.LARGE_STAGED_FACTOR * aim)


# ---- Rows that are too long for a cluster, and long rows of a read-only call


def off_chip(costs: TilingCosts) -> Tiling:
    """Stage as much as fits, if that pays. Else stream each row through a block, or split it."""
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
    if costs.layout.rows >= table.ONLINE_ROWS_PER_SM * gpu.sm_count:
        return online(costs)
    if tiling := _streamed_in_cluster(costs):
        return tiling
    return online(costs) if _reads_many_rows(costs) else over_grid(costs)


def _reads_many_rows(costs: TilingCosts) -> bool:
    """Whether a read-only call has enough rows to give each of them just one block."""
    rows_per_sm = costs.layout.rows / costs.gpu.sm_count
    return costs.is_read_only and rows_per_sm >= table.READ_ONLY_ROWS_PER_SM


def online(costs: TilingCosts) -> Tiling:
    """Return a tiling that streams each row through one block."""
    vectors = costs.fragment_vectors()
    row_threads = costs.threads(vectors)
    if _reads_many_rows(costs):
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
    """Return a tiling that streams each row through a cluster, or None.

    A call that stores elements takes the largest cluster. Only a few rows are then under way at a
    time, so much of each second read hits the L2 cache. A read-only call is split only to spread
    the work evenly over the SMs.
    """
    gpu, vectors = costs.gpu, costs.fragment_vectors()
    sizes, aim = [gpu.max_cluster_size], table.ONLINE_BLOCK_SIZE
    if costs.is_read_only:
        sizes = gpu.cluster_sizes(table.READ_ONLY_CLUSTER_SIZES)
        aim = table.FEW_READ_ONLY_BLOCK_SIZE
    block_size = min(aim, costs.max_threads(vectors))
    for parts in sizes:
        fills_gpu = costs.layout.rows * parts >= table.STREAMED_CLUSTER_BLOCKS_PER_SM * gpu.sm_count
        is_long = costs.threads(vectors, parts) >= table.MIN_STREAMED_PART_FRAGMENTS
        if parts > 1 and fills_gpu and is_long:
            return costs.in_blocks("streamed", block_size, vectors, parts=parts)
    return None


def over_grid(costs: TilingCosts) -> Tiling:
    """Return a tiling that spreads each of a few rows over as many blocks as fill the GPU."""
    return in_grid_registers(costs) or _partly_staged_in_grid(costs) or in_two_launches(costs)


def in_grid_registers(costs: TilingCosts) -> Tiling | None:
    """Return a cooperative launch whose registers hold all the rows at once."""
    gpu = costs.gpu
    if costs.is_read_only or not gpu.has_cooperative_launch:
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
    """Return a cooperative launch with a block on each SM, which stages the start of its part."""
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
    # Read-only float64 has a large fragment, which does not pay in such short parts.
    vectors = costs.fragment_vectors(0.5 if costs.is_read_only and costs.itemsize == 8 else 1)
    block_size = table.TWO_LAUNCH_BLOCK_SIZE
    wave = resident_blocks(costs.gpu, block_size, costs.registers(vectors))
    if costs.is_modest or not costs.is_read_only:
        wave = min(wave, table.TWO_LAUNCH_BLOCKS_PER_SM * costs.gpu.sm_count)
    parts = wave // costs.layout.rows
    if costs.layout.rows * parts < table.MIN_WAVE_SHARE * wave:
        parts = ceil_div(table.TWO_LAUNCH_WAVES * wave, costs.layout.rows)
    parts = max(min(parts, costs.threads(vectors) // block_size), 2)
    block_size = min(block_size, costs.threads(vectors, parts))
    return costs.in_blocks("streamed", block_size, vectors, parts=parts, sync="launches")


# ---- A batch-invariant call


def by_length(costs: TilingCosts) -> Tiling:
    """Return a tiling that depends only on the row's length and the size of its elements.

    The tiling sets the order of the sums. So nothing here may look at the number of rows, or at
    whether the call is read-only.
    """
    itemsize = SIZES[costs.layout.acc_dtype]
    numbers_per_vector = costs.layout.operation.sizes.element * costs.vector_size
    vectors = max(table.FRAGMENT_ELEMENTS[itemsize] // numbers_per_vector, 1)
    for threads, elements in table.ROW_SPLITS[itemsize]:
        if threads * elements >= costs.layout.length and elements // costs.vector_size <= vectors:
            return costs.in_warps(threads, elements // costs.vector_size, table.WARP_BLOCK_SIZE)

    sizes, aim = costs.gpu.cluster_sizes(), table.MAX_BLOCK_SIZE[itemsize]
    parts = next((size for size in sizes if costs.threads(vectors, size) <= aim), sizes[-1])
    threads = costs.threads(vectors, parts)
    if threads <= table.MAX_LONE_BLOCK_SIZE:
        return costs.in_registers(vectors, parts=parts)
    return costs.in_blocks("streamed", min(threads, table.ONLINE_BLOCK_SIZE), vectors, parts=parts)
