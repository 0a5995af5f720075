"""The rules that pick a tiling, with the numbers of `table.py`.

They keep a row as near to its threads as it fits: in a warp's registers, then a block's, then a
cluster's registers or shared memory. Only a row that fits nowhere is read twice.
"""

from dataclasses import replace

from .._problem.layout import VECTOR_BYTES, Layout
from .._support.integers import ceil_div, round_up
from . import table
from .alignment import align, interleaved_rows
from .build import MAX_THREADS_PER_BLOCK, REGISTERS_PER_SM, Gpu, Tiling, resident_blocks
from .by_length import by_length
from .config import WARP
from .costs import TilingCosts

# The documented limits of a forced kernel.
MAX_WARP_LENGTH = 1024
MAX_BLOCK_REGISTERS = 32768  # For the row.


def choose(layout: Layout, gpu: Gpu, kernel: str | None) -> Tiling:
    """Return the best tiling, or the best for `kernel`."""
    rows = TilingCosts(layout, gpu)
    if layout.operation.searches:
        return by_length(rows, kernel)
    if layout.length == 0:
        return rows.in_warps(1, 1, table.WARP_BLOCK_SIZE)
    if kernel is not None:
        return _forced(rows, kernel)
    if layout.operation.is_tiled_by_length:
        tiling = by_length(rows)
    else:
        tiling = _in_whole_warp(rows) or _fastest(rows)
    if tiling.parts > 1 and not layout.operation.reduces:
        # The blocks have nothing to tell each other, so only the second of two launches is left.
        costs = TilingCosts(layout, gpu, tiling.threads_across, tiling.max_vector_size)
        return _in_two_launches(costs)
    return tiling


def _fastest(rows: TilingCosts) -> Tiling:
    if rows.layout.is_columns:
        return _in_tile(rows, table.COLUMN_TILE_GROUPS) or _columns(rows)
    return _in_tile(rows, table.TILE_GROUPS) or _in_warp(rows) or _on_chip(rows) or _off_chip(rows)


def _forced(costs: TilingCosts, kernel: str) -> Tiling:
    gpu = costs.gpu
    if kernel == "strided":
        return _fastest(costs) if costs.layout.is_columns else _columns(costs)
    if kernel == "online":
        return _online(costs)
    if kernel == "cooperative":
        return _over_grid(costs)
    if kernel == "cluster":
        if gpu.max_cluster_size == 1:
            capability = "{}.{}".format(*gpu.capability)
            raise ValueError(f"clusters need compute capability 9.0; this GPU has {capability}")
        in_cluster = _in_cluster(costs, min_size=2)
        return in_cluster or _online(costs)._replace(parts=gpu.max_cluster_size)

    most = MAX_WARP_LENGTH if kernel == "warp" else MAX_BLOCK_REGISTERS // costs.element_registers
    if costs.layout.length > most:
        raise ValueError(f"a {kernel} holds at most {most} elements of these types")
    if kernel == "block":
        vectors = max(_vectors(costs), ceil_div(costs.part_vectors(), MAX_THREADS_PER_BLOCK))
        registers = REGISTERS_PER_SM // MAX_THREADS_PER_BLOCK
        return costs.in_registers(vectors)._replace(registers=registers)
    tiled = None if costs.layout.is_columns else _in_tile(costs, table.TILE_GROUPS)
    vectors = round_up(ceil_div(costs.part_vectors(in_warp=True), WARP), table.FORCED_WARP_VECTORS)
    return tiled or _in_warp(costs) or costs.in_warps(WARP, vectors, table.WARP_BLOCK_SIZE)


def _vectors(costs: TilingCosts, *, halved: bool = False) -> int:
    """Return how many vectors a fragment should have."""
    is_scalar = costs.threads_across and costs.vector_size == 1
    by_itemsize = table.SCALAR_COLUMN_ELEMENTS if is_scalar else table.FRAGMENT_ELEMENTS
    elements = by_itemsize[costs.itemsize]
    numbers_per_vector = costs.layout.operation.sizes.element * costs.vector_size
    return max(elements // (numbers_per_vector * (2 if halved else 1)), 1)


def _in_tile(costs: TilingCosts, groups: table.Groups) -> Tiling | None:
    """Short rows, or a few interleaved columns, that cannot be cut into whole 16-byte vectors."""
    layout = costs.layout
    alignment = align(layout, as_columns=layout.is_columns)
    fills_vector = alignment.vector_size * max(layout.itemsizes) == VECTOR_BYTES
    if fills_vector and not alignment.has_head_and_tail:
        return None
    if not 0 < interleaved_rows(layout) * layout.length <= table.MAX_INTERLEAVED_ELEMENTS:
        return None
    for threads, elements in groups:
        fits = elements * costs.element_registers <= table.MAX_TILE_FRAGMENT_REGISTERS
        if threads * elements >= layout.length and fits:
            return Tiling(
                "tile",
                threads_per_row=threads,
                vectors=elements,
                block_size=table.TILE_BLOCK_SIZE[costs.itemsize],
                staging_bytes=0 if costs.is_small else table.TILE_BYTES[costs.itemsize],
            )
    return None


def _in_whole_warp(costs: TilingCosts) -> Tiling | None:
    """A few short rows wait on latency alone. So they share a few kernels, to spare compiles."""
    layout = costs.layout
    fusion = layout.operation.fusion
    is_attention = fusion.causal or fusion.has("scale")
    rows_per_sm = table.FEW_ATTENTION_ROWS_PER_SM if is_attention else table.FEW_ROWS_PER_SM
    are_few = layout.rows <= rows_per_sm * costs.gpu.sm_count
    needs_strided = layout.is_columns and layout.length > 1  # Rows of 1 count as columns too.
    if not are_few or needs_strided:
        return None
    by_elements = replace(costs, max_vector_size=1)  # One kernel then serves every alignment.
    scalars = min(table.FEW_ROWS_SCALARS, _vectors(by_elements))
    if layout.length <= WARP * scalars:
        return by_elements.in_warps(WARP, scalars, table.WARP_BLOCK_SIZE)
    return _in_warp(costs, min_threads=WARP)


def _in_warp(costs: TilingCosts, min_threads: int = 1) -> Tiling | None:
    max_vectors = _vectors(costs)
    if costs.per_row:  # With nothing to store, shuffles are most of the work: use the fewest lanes.
        groups = [(1, 2**n) for n in range(max_vectors.bit_length())]
        groups += [(2**n, max_vectors) for n in range(1, WARP.bit_length())]
    else:
        in_elements = table.ROW_GROUPS[costs.itemsize]
        groups = [(threads, elements // costs.vector_size) for threads, elements in in_elements]
    row_vectors = costs.part_vectors(in_warp=True)
    for threads, vectors in groups:
        if threads >= min_threads and threads * vectors >= row_vectors and vectors <= max_vectors:
            if vectors == 1:
                return costs.in_warps(threads, vectors, table.ONE_VECTOR_BLOCK_SIZE)
            if threads == WARP and vectors >= table.LONE_WARP_VECTORS:
                return costs.in_warps(threads, vectors, WARP)
            return costs.in_warps(threads, vectors, table.WARP_BLOCK_SIZE)
    return None


def _on_chip(costs: TilingCosts) -> Tiling | None:
    """In one block's registers, or in a cluster's registers or shared memory."""
    if costs.per_row and not costs.is_small:
        return _in_block(costs, table.MAX_READ_ONLY_BLOCK_SIZE)
    if costs.is_small or costs.gpu.max_cluster_size == 1:
        max_block_size = table.MAX_LONE_BLOCK_SIZE
    elif costs.threads_across:
        max_block_size = table.MAX_COLUMN_BLOCK_SIZE
    else:
        max_block_size = table.MAX_BLOCK_SIZE[costs.itemsize]
    return _in_block(costs, max_block_size) or _in_cluster(costs)


def _in_block(costs: TilingCosts, max_block_size: int) -> Tiling | None:
    vectors = _vectors(costs, halved=costs.is_small)
    fits = costs.threads(vectors) <= min(max_block_size, costs.max_threads(vectors))
    return costs.in_registers(vectors) if fits else None


def _in_cluster(costs: TilingCosts, min_size: int = 1) -> Tiling | None:
    """Split over as many blocks as keep each small. A GPU without clusters gets one block."""
    sizes = [size for size in table.CLUSTER_SIZES if min_size <= size <= costs.gpu.max_cluster_size]
    if costs.is_small:
        return _in_small_cluster(costs, sizes)

    vectors = _vectors(costs)
    aim = table.CLUSTER_BLOCK_SIZE[costs.itemsize]
    parts = next((size for size in sizes if costs.threads(vectors, size) <= aim), sizes[-1])
    block_size = costs.threads(vectors, parts)
    in_registers = costs.in_registers(vectors, parts=parts)
    if not costs.can_stage:
        return in_registers if block_size <= costs.max_threads(vectors) else None
    has_many_halves = costs.itemsize == 2 and costs.bytes_per_sm > table.PACKED_BYTES
    if block_size > table.MAX_CLUSTER_BLOCK_SIZE or costs.threads_across or has_many_halves:
        return _staged(costs, sizes)
    return in_registers


def _in_small_cluster(costs: TilingCosts, sizes: list[int]) -> Tiling | None:
    """A small array waits on latency, so take the largest cluster whose blocks each have a warp."""
    few = costs.groups <= table.MAX_LARGEST_CLUSTERS
    most = table.CLUSTER_SIZES[-1] if few else table.MAX_SMALL_CLUSTER_SIZE
    most = min(most, max(costs.threads(_vectors(costs)) // WARP, sizes[0]))
    parts = max(size for size in sizes if size <= most)
    for vectors in (_vectors(costs, halved=True), _vectors(costs)):
        max_block_size = min(table.MAX_SMALL_BLOCK_SIZE, costs.max_threads(vectors))
        if costs.threads(vectors, parts) <= max_block_size:
            return costs.in_registers(vectors, parts=parts)
    return None


def _staged(costs: TilingCosts, sizes: list[int]) -> Tiling | None:
    aim = table.COLUMN_STAGED_BYTES[costs.itemsize] if costs.threads_across else table.STAGED_BYTES
    near_aim = (size for size in sizes if costs.staged_bytes(size) <= table.STAGED_SLACK * aim)
    parts = next(near_aim, sizes[-1])
    if costs.staged_bytes(parts) > _staging_room(costs.gpu, table.STAGED_BLOCKS_PER_SM):
        return None
    is_large = costs.staged_bytes(parts) > table.LARGE_STAGED_FACTOR * aim
    return costs.in_blocks(
        "shared",
        table.LARGE_STAGED_BLOCK_SIZE if is_large else table.STAGED_BLOCK_SIZE,
        min(_vectors(costs), table.MAX_STAGED_VECTORS),
        parts=parts,
        registers=table.DEFAULT_REGISTERS,
    )


def _staging_room(gpu: Gpu, blocks_per_sm: int) -> int:
    """Return the bytes that each block can stage."""
    return gpu.shared_bytes // blocks_per_sm - table.REDUCTION_BYTES


def _off_chip(costs: TilingCosts) -> Tiling:
    """Rows that are too long for a cluster, or that are read only once anyway."""
    gpu = costs.gpu
    parts = gpu.max_cluster_size
    room = _staging_room(gpu, table.STAGED_BLOCKS_PER_SM)
    fills_gpu = costs.groups * parts >= table.STAGED_BLOCKS_PER_SM * gpu.sm_count
    is_worth_staging = room > table.MIN_CLUSTER_STAGED_SHARE * costs.staged_bytes(parts)
    if costs.can_stage and fills_gpu and is_worth_staging and not costs.threads_across:
        block_size = table.ONLINE_BLOCK_SIZE
        return costs.in_blocks(
            "partly_shared", block_size, _vectors(costs), parts=parts, staging_bytes=room
        )
    return _online(costs) if _has_many_rows(costs) else _over_grid(costs)


def _has_many_rows(costs: TilingCosts) -> bool:
    return costs.groups >= table.ONLINE_ROWS_PER_SM * costs.gpu.sm_count


def _online(costs: TilingCosts) -> Tiling:
    vectors = _vectors(costs)
    row_threads = costs.threads(vectors)
    if costs.per_row and _has_many_rows(costs):
        block_size = next(size for most, size in table.READ_ONLY_BLOCK_SIZES if row_threads <= most)
    else:
        block_size = min(row_threads, table.ONLINE_BLOCK_SIZE, costs.max_threads(vectors))
    return costs.in_blocks("streamed", block_size, vectors)


def _over_grid(costs: TilingCosts) -> Tiling:
    """Few rows, each spread over as many blocks as fill the GPU."""
    if not costs.gpu.has_cooperative_launch:
        return _in_two_launches(costs)
    return _in_grid_registers(costs) or _partly_staged_in_grid(costs) or _in_two_launches(costs)


def _in_grid_registers(costs: TilingCosts) -> Tiling | None:
    gpu = costs.gpu
    vectors = _vectors(costs)
    max_parts = max(ceil_div(costs.threads(vectors), table.MIN_GRID_BLOCK_SIZE), 2)
    for blocks_per_sm in () if costs.per_row else table.GRID_BLOCKS_PER_SM:
        parts = min(blocks_per_sm * gpu.sm_count // costs.groups, max_parts)
        if parts < 2 or (block_size := costs.threads(vectors, parts)) > table.ONLINE_BLOCK_SIZE:
            continue
        resident = resident_blocks(gpu, block_size, costs.registers(vectors), table.REDUCTION_BYTES)
        if costs.groups * parts <= resident:
            return costs.in_registers(vectors, parts=parts, sync="grid")
    return None


def _partly_staged_in_grid(costs: TilingCosts) -> Tiling | None:
    gpu = costs.gpu
    parts = gpu.sm_count // costs.groups
    room = int(table.GRID_STAGING_SHARE * _staging_room(gpu, blocks_per_sm=1))
    if (
        parts < 2
        or costs.groups * parts < table.MIN_WAVE_SHARE * gpu.sm_count
        or not costs.can_stage
        or costs.threads_across > table.MAX_GRID_STAGED_ACROSS
        or room < table.MIN_GRID_STAGED_SHARE * costs.staged_bytes(parts)
    ):
        return None
    return costs.in_blocks(
        "partly_shared",
        table.ONLINE_BLOCK_SIZE,
        _vectors(costs),
        parts=parts,
        sync="grid",
        staging_bytes=room,
        registers=table.GRID_STAGED_REGISTERS,
    )


def _in_two_launches(costs: TilingCosts) -> Tiling:
    """With nothing kept on the chip, two launches beat a sync, and their blocks need not fit."""
    vectors = _vectors(costs)
    wave = table.TWO_LAUNCH_BLOCKS_PER_SM * costs.gpu.sm_count
    parts = wave // costs.groups
    if costs.groups * parts < table.MIN_WAVE_SHARE * wave:
        parts = ceil_div(table.TWO_LAUNCH_WAVES * wave, costs.groups)
    parts = max(min(parts, costs.threads(vectors) // table.TWO_LAUNCH_BLOCK_SIZE), 2)
    is_columns = costs.threads_across > 0
    return costs.in_blocks(
        "streamed",
        min(table.TWO_LAUNCH_BLOCK_SIZE, costs.threads(vectors, parts)),
        vectors,
        parts=parts,
        sync="launches",
        registers=table.TWO_LAUNCH_COLUMN_REGISTERS if is_columns else table.DEFAULT_REGISTERS,
    )


def _columns(rows: TilingCosts) -> Tiling:
    """The same order as for rows, with the widest group that fits at each level."""
    is_scalar = _across(rows, WARP).vector_size == 1
    if tiling := _columns_in_warp(rows, is_scalar=is_scalar):
        return tiling

    in_block = (
        table.SCALAR_COLUMN_BLOCK_ACROSS if is_scalar else table.COLUMN_BLOCK_ACROSS[rows.itemsize]
    )
    for across in in_block:
        if tiling := _in_block(_across(rows, across), table.MAX_COLUMN_BLOCK_SIZE):
            return tiling

    clusters = table.SCALAR_COLUMN_CLUSTERS if is_scalar else table.COLUMN_CLUSTERS[rows.itemsize]
    for across, max_size in clusters:
        costs = _across(rows, across, VECTOR_BYTES)  # Only whole vectors can be staged.
        if not costs.can_stage:
            costs = _across(rows, across)
        staged_bytes = costs.staged_bytes(min(max_size, rows.gpu.max_cluster_size))
        may_fit = is_scalar or staged_bytes <= table.MAX_COLUMN_STAGED_BYTES
        if may_fit and (tiling := _on_chip(costs)):
            return tiling
    return _off_chip(
        _across(rows, table.SCALAR_STREAMED_ACROSS if is_scalar else table.STREAMED_ACROSS)
    )


def _columns_in_warp(rows: TilingCosts, *, is_scalar: bool) -> Tiling | None:
    coalesced = table.SCALAR_COALESCED_ACROSS if is_scalar else table.COALESCED_ACROSS
    min_across = min(_across(rows, WARP).threads_across, coalesced)
    block_size = table.SCALAR_COLUMN_WARP_BLOCK_SIZE if is_scalar else table.WARP_BLOCK_SIZE
    for threads, vectors in table.SCALAR_COLUMN_GROUPS if is_scalar else table.COLUMN_GROUPS:
        costs = _across(rows, WARP // threads)
        registers = vectors * costs.vector_size * costs.element_registers
        if (
            threads * vectors >= rows.layout.length
            and costs.threads_across >= min_across
            and registers <= table.MAX_COLUMN_FRAGMENT_REGISTERS
        ):
            return costs.in_warps(threads, vectors, block_size)
    return None


def _across(
    rows: TilingCosts, across: int, max_vector_size: int = table.MAX_COLUMN_VECTOR_SIZE
) -> TilingCosts:
    """Return the costs with `across` threads on columns, or fewer if many would be idle.

    Large states get fewer too, so that the reduction buffers fit in shared memory.
    """
    vector_size = align(rows.layout, as_columns=True, max_vector_size=max_vector_size).vector_size
    needed = ceil_div(rows.layout.kept[0].size, vector_size)
    of_one_thread = replace(rows, threads_across=1, max_vector_size=max_vector_size)
    while across > 1 and across * of_one_thread.slot_bytes > table.MAX_COLUMN_SLOT_BYTES:
        across //= 2
    while across >= 2 * needed or (
        across > table.MIN_TRIMMED_ACROSS
        and round_up(needed, across) > table.MAX_COLUMN_PADDING * needed
    ):
        across //= 2
    return replace(rows, threads_across=across, max_vector_size=max_vector_size)
