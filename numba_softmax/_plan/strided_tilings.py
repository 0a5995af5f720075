"""The sensible tilings of columns that take a block or more.

A wide strip coalesces well, and a narrow one fits on the chip. Few blocks wait least for each
other, and many fill the GPU. No order of rules settles that for every shape, so `estimate.py` does.
"""

import math
from collections.abc import Iterator
from itertools import chain

from .._problem.layout import Layout
from .._support.integers import ceil_div
from . import table
from .alignment import align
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
from .strided import MAX_PART_LENGTH, Fold, Slabs

Choices = Iterator[tuple[Fold, Tiling]]


def fold_tilings(layout: Layout, gpu: Gpu) -> Iterator[tuple[str, Tiling]]:
    """Yield each tiling after the name that its kernel would have on the menu."""
    widened = Slabs(layout, table.MAX_COLUMN_VECTOR_SIZE)
    ways = {"": widened}
    if widened.has_ends:  # Vectors that stay within the rows are narrower, but have no ends.
        vector_size = align(layout, True, table.MAX_COLUMN_VECTOR_SIZE).vector_size
        if vector_size < widened.vector_size:
            ways[f" by {vector_size}"] = Slabs(layout, vector_size)
    for narrowing, slabs in ways.items():
        for registers in table.FOLD_FRAGMENT_REGISTERS[: 2 if narrowing else None]:
            for fold, tiling in _in_registers(gpu, slabs, registers, is_narrowed=bool(narrowing)):
                yield _name(fold, tiling, f"{registers} registers") + narrowing, tiling

    choices = [_streamed(gpu, widened)]
    packed = Slabs(layout)
    if layout.operation.reduces and can_stage(
        layout, packed.alignment.accesses, packed.vector_size
    ):
        choices += [_staged(gpu, packed), _partly_staged(gpu, packed)]
    for fold, tiling in chain(*choices):
        yield _name(fold, tiling, tiling.storage), tiling


def _name(fold: Fold, tiling: Tiling, storage: str) -> str:
    return f"{fold.kind} {tiling.scope} {storage}" + " with ends" * fold.slabs.has_ends


def _folds(
    slabs: Slabs, block_size: int, least_across: int = table.MIN_STRIP_VECTORS
) -> list[Fold]:
    """Return the flat fold, if a block has the threads for it, and strips from wide to narrow."""
    vector_bytes = slabs.vector_size * max(slabs.itemsizes)
    least = max(least_across, table.MIN_STRIP_BYTES // vector_bytes)
    widths = [n for n in table.STRIP_VECTORS if least <= n < 2 * slabs.width / slabs.vector_size]
    folds = [slabs.flat(block_size), *(slabs.strips(block_size, across) for across in widths)]
    return list(dict.fromkeys(filter(None, folds)))


def _in_registers(gpu: Gpu, slabs: Slabs, registers: int, *, is_narrowed: bool) -> Choices:
    """Yield blocks that are just large enough to hold their parts."""
    operation = slabs.layout.operation
    vectors, fewest = (_vectors(slabs, n) for n in (registers, table.FOLD_FRAGMENT_REGISTERS[0]))
    if slabs.is_float64:
        most = table.READ_ONLY_FRAGMENT_ELEMENTS if operation.per_row else table.FRAGMENT_ELEMENTS
        vectors = min(vectors, most[8] // slabs.vector_size)
    cluster_sizes = gpu.cluster_sizes(table.FOLD_CLUSTER_SIZES if operation.reduces else (1,))
    may_sync_grid = gpu.has_cooperative_launch and operation.reduces and not operation.per_row

    folds = _folds(slabs, MAX_THREADS_PER_BLOCK, table.MIN_STRIP_VECTORS if slabs.has_ends else 1)
    for largest in folds:
        threads = largest.block_size * largest.vectors_per_thread() / vectors  # For a whole strip.
        splits: list[tuple[int, Sync]] = [(parts, "cluster") for parts in cluster_sizes]
        if may_sync_grid and not is_narrowed and largest is folds[0]:  # A grid holds the widest.
            in_grid = (
                int(gpu.sm_count * n / largest.groups) for n in table.FOLD_GRID_BLOCKS_PER_SM
            )
            splits += [(parts, "grid") for parts in in_grid if parts >= table.MIN_FOLD_GRID_PARTS]
        for parts, sync in splits:
            if parts > 1 and not WARP < threads / parts < 2 * table.MAX_SMALL_BLOCK_SIZE:
                continue  # It cannot fit, or would leave most of a block idle.
            fold = largest.holding(vectors, parts)
            is_busy = 2 * fold.vectors_per_thread(parts) > vectors
            if fold.block_size <= table.MAX_SMALL_BLOCK_SIZE and (is_busy or vectors <= fewest):
                yield fold, _tiling(fold, "registers", vectors, parts, sync)


def _staged(gpu: Gpu, slabs: Slabs) -> Choices:
    """Yield blocks and clusters that keep their strips in shared memory."""
    vectors = _staged_vectors(slabs)
    for block_size in table.STAGED_FOLD_BLOCK_SIZES:
        for fold in _folds(slabs, block_size):
            for parts in gpu.cluster_sizes():
                fragments = ceil_div(fold.vectors_per_thread(parts), vectors)
                if fragments in table.STAGED_FOLD_FRAGMENTS:
                    trimmed = fold.holding(fragments * vectors, parts)
                    chosen = trimmed if trimmed.block_size < fold.block_size else fold
                    yield chosen, _tiling(chosen, "shared", vectors, parts)


def _partly_staged(gpu: Gpu, slabs: Slabs) -> Choices:
    """Yield blocks that fill an SM's shared memory, and stream the rest of their parts."""
    vectors = _staged_vectors(slabs)
    for blocks_per_sm in (1, 2):
        blocks = blocks_per_sm * gpu.sm_count
        for fold in _folds(
            slabs,
            table.ONLINE_BLOCK_SIZE // blocks_per_sm,
            least_across=table.MIN_PARTLY_STAGED_STRIP_VECTORS,
        ):
            strip_bytes = fold.vectors_per_thread() * fold.fragment_bytes(1)
            for parts in gpu.cluster_sizes(table.FOLD_CLUSTER_SIZES):
                room = _staging_room(gpu, fold, blocks_per_sm, parts)
                if table.MIN_FOLD_STAGED_SHARE <= parts * room / strip_bytes < 1:
                    yield fold, _tiling(fold, "partly_shared", vectors, parts, staging_bytes=room)

            room = _staging_room(gpu, fold, blocks_per_sm)
            if room < fold.fragment_bytes(vectors) or not gpu.has_cooperative_launch:
                continue
            # Strips that share cache lines must run together, so only whole slabs get waves.
            to_stage_all = fold.groups * strip_bytes / (blocks * room)
            shares = table.WAVE_STAGED_SHARES if fold.strip_width == slabs.width else ()
            for waves in sorted({1, *(math.ceil(to_stage_all * share) for share in shares)}):
                at_once = ceil_div(fold.groups, waves)
                parts = min(blocks // at_once, ceil_div(fold.vectors_per_thread(), vectors))
                if parts > 1 and parts * at_once > table.MIN_FOLD_WAVE_SHARE * blocks:
                    tiling = _tiling(fold, "partly_shared", vectors, parts, "grid", room)
                    yield fold, tiling._replace(waves=ceil_div(fold.groups, at_once))


def _streamed(gpu: Gpu, slabs: Slabs) -> Choices:
    """Yield a block for each strip, and parts that fill the GPU. Any columns can be streamed."""
    vectors = _vectors(slabs, table.STREAMED_FOLD_FRAGMENT_REGISTERS[slabs.layout.acc_dtype])
    registers = _registers(slabs, "streamed", vectors)
    fewest_parts = ceil_div(slabs.length, MAX_PART_LENGTH // 2)  # With room to round up.
    is_served = False
    for block_size in table.STREAMED_FOLD_BLOCK_SIZES:
        if is_served and block_size < table.WARP_BLOCK_SIZE:  # These are for very large states.
            break
        for fold in _folds(slabs, block_size):
            shared_bytes = SHARED_HEADER + fold.reduction_bytes()
            resident = resident_blocks(gpu, fold.block_size, registers, shared_bytes)
            is_served |= resident > 0
            per_sm = (max(int(resident // gpu.sm_count * n), 1) for n in table.STREAMED_FOLD_FILLS)
            fragments = ceil_div(fold.vectors_per_thread(), vectors)
            filling = (min(n * gpu.sm_count // fold.groups, fragments) for n in per_sm)
            for parts in sorted({max(parts, fewest_parts) for parts in (1, *filling)}):
                sync: Sync = "launches" if parts > 1 else "cluster"
                yield fold, _tiling(fold, "streamed", vectors, parts, sync)


def _staging_room(gpu: Gpu, fold: Fold, blocks_per_sm: int, cluster_size: int = 1) -> int:
    of_block = (gpu.shared_bytes + RESERVED_SHARED_BYTES) // blocks_per_sm - RESERVED_SHARED_BYTES
    return of_block - SHARED_HEADER - fold.reduction_bytes(cluster_size)


def _vectors(slabs: Slabs, registers: int) -> int:
    """Return the vectors in a fragment that takes this many registers."""
    numbers = slabs.vector_size * slabs.layout.operation.sizes.element
    return max(registers // (numbers * (1 + slabs.is_float64)), 1)


def _staged_vectors(slabs: Slabs) -> int:
    return min(_vectors(slabs, table.STAGED_FOLD_FRAGMENT_REGISTERS), table.MAX_STAGED_VECTORS)


def _registers(slabs: Slabs, storage: Storage, vectors: int) -> int:
    """Return the register limit for a fragment of `vectors`, plus a state for each slot."""
    sizes, words = slabs.layout.operation.sizes, 1 + slabs.is_float64
    used = slabs.vector_size * (vectors * sizes.element + sizes.state) * words
    limits = table.STREAMED_FOLD_REGISTER_LIMITS
    if storage != "streamed":
        limits = table.FOLD_REGISTER_LIMITS
        used += table.FLOAT64_FOLD_REGISTERS * slabs.is_float64
    limit = next(limit for most, limit in limits if used <= most)
    return max(limit, table.GRID_STAGED_REGISTERS) if storage == "partly_shared" else limit


def _tiling(
    fold: Fold,
    storage: Storage,
    vectors: int,
    parts: int,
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
        registers=_registers(fold.slabs, storage, vectors),
        fold=fold.kind,
    )
