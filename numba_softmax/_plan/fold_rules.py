"""The rules that pick a tiling for columns that take a block or more.

As for rows, the rules try registers, then shared memory, then streaming. They also choose a fold.
A wide strip coalesces well, and a narrow one fits on the chip, so each level takes the widest that
fits.
"""

from collections.abc import Iterator
from itertools import chain

from .._support.dtypes import SIZES
from .._support.integers import ceil_div
from . import table
from .build import (
    MAX_THREADS_PER_BLOCK,
    RESERVED_SHARED_BYTES,
    Gpu,
    Sync,
    Tiling,
    can_stage,
    resident_blocks,
)
from .config import SHARED_HEADER, WARP, Storage
from .costs import TilingCosts
from .folds import MAX_PART_LENGTH, Fold, Slabs


def in_fold(costs: TilingCosts) -> Tiling:
    packed = Slabs(costs.layout)
    widened = Slabs(costs.layout, table.MAX_COLUMN_VECTOR_SIZE)
    is_latency_bound = costs.is_small or (costs.is_modest and not costs.per_row)
    if (
        tiling := _in_registers(costs, widened)
        if is_latency_bound
        else _in_one_block(costs, widened)
    ):
        return tiling
    # A second read from the L2 cache beats any staging in a modest array, and a large cluster's
    # in any array that the cache holds.
    if costs.layout.operation.reduces and stages(packed) and not costs.is_modest:
        tiling = _staged(costs, packed) or _partly_staged(costs, packed)
        if tiling and not (costs.is_cached and tiling.parts > table.MAX_CACHED_STAGED_PARTS):
            return tiling
    return _streamed_by_slab(costs, widened) or _streamed(costs, widened)


def _folds(
    costs: TilingCosts, slabs: Slabs, widths: table.Widths, block_size: int
) -> Iterator[Fold]:
    """Yield folds from the widest strips to the narrowest. A narrow slab's flat fold is first."""
    narrowest, widest = widths
    vector_bytes = slabs.vector_size * costs.itemsize
    sizes = (block_size, 2 * block_size) if slabs.width * costs.itemsize <= widest else ()
    flat = next(filter(None, map(slabs.flat, sizes)), None)
    if flat and _fits(costs.gpu, flat):
        yield flat
    across = min(widest // vector_bytes, table.MAX_FOLD_ACROSS)
    least = max(
        min(narrowest // vector_bytes, across), table.MIN_ACROSS_WITH_EDGES * slabs.has_ends
    )
    while across >= least:
        fold = slabs.strips(block_size, across) or slabs.strips(2 * block_size, across)
        if fold and _fits(costs.gpu, fold) and not (flat and fold.strip_width == slabs.width):
            yield fold
        across //= 2


def _in_registers(costs: TilingCosts, slabs: Slabs) -> Tiling | None:
    """Return a tiling that keeps a small array's strips in registers, or None if none fits.

    Latency counts most in a small array, so single blocks beat clusters if they occupy enough SMs.
    After that, the fewest idle registers win.
    """
    sizes = costs.cluster_sizes if costs.layout.operation.reduces else [1]
    splits = [
        (fold, parts)
        for block_size in table.FOLD_BLOCK_SIZES
        for fold in _folds(costs, slabs, table.REGISTER_WIDTHS, block_size)
        for parts in sizes
        if (parts == 1 or fold.block_size <= table.FOLD_BLOCK_SIZES[-1])
    ]

    def merit(choice: tuple[Fold, int, int]) -> tuple[object, ...]:
        fold, parts, vectors = choice
        blocks = fold.groups * parts
        busy = min(blocks, table.MIN_FOLD_BLOCKS_PER_SM * costs.gpu.sm_count)
        return busy, parts == 1, -blocks * fold.block_size * vectors

    whole = fragment_vectors(slabs)
    if costs.per_row:
        choices = table.SMALL_READ_ONLY_FOLD_FRAGMENTS
    else:
        choices = (
            table.SMALL_FOLD_FRAGMENTS if costs.itemsize < 8 else table.SMALL_FLOAT64_FOLD_FRAGMENTS
        )
    for factors in choices:
        fitting = [
            (fold, parts, vectors)
            for fold, parts in splits
            for vectors in (min(int(whole * factor), table.MAX_FOLD_VECTORS) for factor in factors)
            if fold.vectors_per_thread(parts) <= vectors and _fits(costs.gpu, fold, parts, vectors)
        ]
        if fitting:
            fold, parts, vectors = max(fitting, key=merit)
            return fold_tiling(fold, "registers", vectors, parts)
    return None


def _in_one_block(costs: TilingCosts, slabs: Slabs) -> Tiling | None:
    """Return a tiling with a wide strip in one block's registers, or None if it does not fit.

    In a large array, longer columns are not kept in registers.
    """
    whole = fragment_vectors(slabs)
    for fold in _folds(costs, slabs, table.LONE_FOLD_WIDTHS, table.FOLD_BLOCK_SIZES[0]):
        for vectors in (max(whole // 2, 1), whole):
            if fold.vectors_per_thread() <= vectors:
                return fold_tiling(fold, "registers", vectors)
    return None


def _staged(costs: TilingCosts, slabs: Slabs) -> Tiling | None:
    """Return the first tiling from `table.STAGED_FOLDS` that stages whole strips, or None.

    A strip gets the smallest cluster whose blocks fit in shared memory and fill the GPU.
    """
    vectors = fragment_vectors(slabs, is_staged=True)
    for block_size, most_fragments, widths, most_parts in table.STAGED_FOLDS[slabs.has_ends]:
        for fold in _folds(costs, slabs, widths, block_size):
            for parts in (size for size in costs.cluster_sizes if size <= most_parts):
                fragments = ceil_div(fold.vectors_per_thread(parts), vectors)
                room = staging_room(costs.gpu, fold, table.STAGED_BLOCKS_PER_SM, parts)
                fits = (
                    fragments <= most_fragments and fragments * fold.fragment_bytes(vectors) <= room
                )
                if (
                    fits
                    and fold.groups * parts >= table.MIN_STAGED_BLOCKS_PER_SM * costs.gpu.sm_count
                ):
                    return fold_tiling(fold, "shared", vectors, parts)
    return None


def _partly_staged(costs: TilingCosts, slabs: Slabs) -> Tiling | None:
    """Return a tiling that stages some of each strip and streams the rest, or None.

    A strip takes the largest cluster if that stages enough of it, and else a cooperative grid.
    """
    gpu = costs.gpu
    vectors = fragment_vectors(slabs, is_staged=True)
    parts = gpu.max_cluster_size
    for fold in _folds(
        costs, slabs, table.PARTLY_STAGED_WIDTHS[slabs.has_ends], table.ONLINE_BLOCK_SIZE
    ):
        needed = fold.vectors_per_thread(parts) * fold.fragment_bytes(1)
        for blocks_per_sm in (2, 1):
            room = staging_room(gpu, fold, blocks_per_sm, parts)
            fills_gpu = fold.groups * parts >= table.MIN_PARTLY_STAGED_BLOCKS_PER_SM * gpu.sm_count
            if fills_gpu and room > 0 and room >= table.MIN_FOLD_STAGED_SHARE * needed:
                return fold_tiling(fold, "partly_shared", vectors, parts, staging_bytes=room)

    if costs.is_cached or not gpu.has_cooperative_launch:
        return None
    fold = _widest(costs, slabs, table.ONLINE_BLOCK_SIZE)
    parts = gpu.sm_count // fold.groups
    if parts < 2 or fold.groups * parts < table.MIN_WAVE_SHARE * gpu.sm_count:
        return None
    room = staging_room(gpu, fold, blocks_per_sm=1)
    tiling = fold_tiling(fold, "partly_shared", vectors, parts, "grid", room)
    return tiling if room > 0 else None


def _streamed_by_slab(costs: TilingCosts, slabs: Slabs) -> Tiling | None:
    """Return a tiling that streams each of many long slabs through one large block, or None.

    Few slabs are then under way at a time, so much of each second read hits the L2 cache.
    """
    if costs.per_row or costs.is_cached or not costs.layout.operation.reduces:
        return None
    vectors = fragment_vectors(slabs, is_streamed=True)
    fold = slabs.flat(MAX_THREADS_PER_BLOCK)
    if (
        fold
        and _fits(costs.gpu, fold)
        and fold.groups >= table.MIN_STREAMED_SLABS_PER_SM * costs.gpu.sm_count
        and fold.vectors_per_thread() >= table.MIN_FOLD_FRAGMENTS * vectors
        and costs.layout.length <= MAX_PART_LENGTH // 2
    ):
        return fold_tiling(fold, "streamed", vectors)
    return None


def _streamed(costs: TilingCosts, slabs: Slabs) -> Tiling:
    """Cut the strips into as many parts as fill the GPU once, each of a few fragments at least."""
    gpu = costs.gpu
    vectors = fragment_vectors(slabs, is_streamed=True)
    small, large = table.FOLD_BLOCK_SIZES
    fold = _widest(costs, slabs, large)
    if (
        fold.vectors_per_thread() < table.MIN_FOLD_FRAGMENTS * vectors
        or fold.groups >= gpu.sm_count
    ):
        fold = _widest(costs, slabs, small)
    threads = table.STREAMED_THREADS_PER_SM[not costs.is_cached] * gpu.sm_count
    blocks = max(threads // fold.block_size // gpu.sm_count, 1) * gpu.sm_count
    parts = blocks // fold.groups
    parts += fold.groups * parts < table.MIN_WAVE_SHARE * blocks
    parts = max(
        min(parts, ceil_div(fold.vectors_per_thread(), vectors)),
        ceil_div(costs.layout.length, MAX_PART_LENGTH // 2),
        1,
    )
    in_cluster = parts <= min(gpu.max_cluster_size, table.MAX_SMALL_CLUSTER_SIZE)
    in_cluster &= costs.layout.operation.reduces and _fits(gpu, fold, parts)
    return fold_tiling(fold, "streamed", vectors, parts, "cluster" if in_cluster else "launches")


def _widest(costs: TilingCosts, slabs: Slabs, block_size: int) -> Fold:
    """Return the flat fold if there is one, since it has no edges, and else wide strips.

    A cached array's blocks do too little to pay for gathering all of a wide slab's columns.
    """
    is_too_wide = costs.is_cached and slabs.width * costs.itemsize > table.MAX_CACHED_FLAT_WIDTH
    while True:  # A large state may leave room only for a smaller block.
        folds = (slabs.flat(block_size), slabs.flat(MAX_THREADS_PER_BLOCK))
        fitting = (fold for fold in folds if fold and not is_too_wide and _fits(costs.gpu, fold))
        if fold := next(
            chain(fitting, _folds(costs, slabs, table.STREAMED_WIDTHS, block_size)), None
        ):
            return fold
        if (block_size := block_size // 2) < WARP:
            raise ValueError("a block has too little shared memory for its columns' states")


def _fits(gpu: Gpu, fold: Fold, cluster_size: int = 1, vectors: int = 0) -> bool:
    registers = _registers(fold.slabs, vectors or fragment_vectors(fold.slabs))
    shared_bytes = SHARED_HEADER + fold.reduction_bytes(cluster_size)
    return resident_blocks(gpu, fold.block_size, registers, shared_bytes) > 0


def stages(slabs: Slabs) -> bool:
    return can_stage(slabs.layout, slabs.alignment.accesses, slabs.vector_size)


def staging_room(gpu: Gpu, fold: Fold, blocks_per_sm: int, cluster_size: int = 1) -> int:
    of_block = (gpu.shared_bytes + RESERVED_SHARED_BYTES) // blocks_per_sm - RESERVED_SHARED_BYTES
    return of_block - SHARED_HEADER - fold.reduction_bytes(cluster_size)


def fragment_vectors(slabs: Slabs, *, is_staged: bool = False, is_streamed: bool = False) -> int:
    operation = slabs.layout.operation
    words = SIZES[slabs.layout.acc_dtype] // 4
    registers = table.FOLD_FRAGMENT_REGISTERS // (words if is_streamed else 1)
    vectors = max(registers // (slabs.vector_size * operation.sizes.element * words), 1)
    return min(vectors, table.MAX_STAGED_VECTORS if is_staged else table.MAX_FOLD_VECTORS)


def _registers(slabs: Slabs, vectors: int) -> int:
    """Return the register limit for a fragment of `vectors`, plus a state for each slot."""
    layout = slabs.layout
    numbers = vectors * layout.operation.sizes.element + layout.operation.sizes.state
    used = slabs.vector_size * numbers * SIZES[layout.acc_dtype] // 4
    return next(limit for most, limit in table.FOLD_REGISTER_LIMITS if used <= most)


def fold_tiling(
    fold: Fold,
    storage: Storage,
    vectors: int,
    parts: int = 1,
    sync: Sync = "cluster",
    staging_bytes: int = 0,
) -> Tiling:
    return Tiling(
        storage,
        fold.threads_along,
        vectors,
        fold.threads_across,
        parts,
        sync,
        block_size=0,
        staging_bytes=staging_bytes,
        max_vector_size=fold.slabs.max_vector_size,
        registers=_registers(fold.slabs, vectors),
        fold=fold.kind,
    )
