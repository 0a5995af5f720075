"""The tilings that are worth trying for columns that take a block or more.

A wide strip coalesces well, but a narrow one fits on the chip. Few blocks wait least for each
other, but many fill the GPU. No order of rules settles that for every shape. So this file only
lists the candidates, with a function for each storage. `menu.py` keeps those whose kernels are on
the menu, and `estimate.py` ranks them. The numbers are in `table.py`.
"""

import math
from collections.abc import Iterator
from itertools import chain

from .._problem.layout import Layout
from .._support.dtypes import SIZES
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
    """Yield `(name, tiling)`, where the name is that of the tiling's kernel on the menu."""
    slabs = Slabs(layout, table.MAX_COLUMN_VECTOR_SIZE)
    for registers in table.FOLD_FRAGMENT_REGISTERS:
        for fold, tiling in _in_registers(gpu, slabs, registers, may_use_grid=True):
            yield _name(fold, tiling, f"{registers} registers"), tiling

    # Where those vectors straddle the slab rows, narrower ones may not, and so leave no ends.
    if slabs.vectors_wrap:
        size = align(layout, True, table.MAX_COLUMN_VECTOR_SIZE).vector_size
        if size < slabs.vector_size:
            narrowed = Slabs(layout, size)
            for registers in table.FOLD_FRAGMENT_REGISTERS[:2]:
                for fold, tiling in _in_registers(gpu, narrowed, registers, may_use_grid=False):
                    yield _name(fold, tiling, f"{registers} registers") + f" by {size}", tiling

    choices = [_streamed(gpu, slabs)]
    widest = Slabs(layout)  # Staging copies 16-byte vectors, however many columns those have.
    if layout.operation.reduces and can_stage(
        layout, widest.alignment.accesses, widest.vector_size
    ):
        choices += [_staged(gpu, widest), _partly_staged(gpu, widest)]
    for fold, tiling in chain(*choices):
        yield _name(fold, tiling, tiling.storage), tiling


def _name(fold: Fold, tiling: Tiling, storage: str) -> str:
    name = f"{fold.kind} {tiling.scope} {storage}"
    return f"{name} with ends" if fold.slabs.vectors_wrap else name


def _folds(
    slabs: Slabs, block_size: int, least_across: int = table.MIN_STRIP_VECTORS
) -> list[Fold]:
    """Return the flat fold, if a block has the threads for it, and strips from wide to narrow."""
    vector_bytes = slabs.vector_size * max(slabs.itemsizes)
    least = max(least_across, table.MIN_STRIP_BYTES // vector_bytes)
    twice_the_slab = 2 * slabs.width / slabs.vector_size
    widths = [vectors for vectors in table.STRIP_VECTORS if least <= vectors < twice_the_slab]
    folds = [slabs.flat(block_size), *(slabs.strips(block_size, across) for across in widths)]
    return list(dict.fromkeys(filter(None, folds)))  # Two widths may give the same fold.


def _in_registers(gpu: Gpu, slabs: Slabs, registers: int, *, may_use_grid: bool) -> Choices:
    """Yield blocks that are just large enough to hold their parts, in `registers` a thread."""
    operation = slabs.layout.operation
    vectors = _fragment_vectors(slabs, registers)
    fewest_vectors = _fragment_vectors(slabs, table.FOLD_FRAGMENT_REGISTERS[0])
    if slabs.is_float64:  # Its fragment has no more elements than that of a row.
        most = (
            table.READ_ONLY_FRAGMENT_ELEMENTS if operation.is_read_only else table.FRAGMENT_ELEMENTS
        )
        vectors = min(vectors, most[SIZES["float64"]] // slabs.vector_size)
    cluster_sizes = gpu.cluster_sizes(table.FOLD_CLUSTER_SIZES if operation.reduces else (1,))
    may_use_grid &= gpu.has_cooperative_launch and operation.reduces and not operation.is_read_only

    folds = _folds(
        slabs, MAX_THREADS_PER_BLOCK, table.MIN_STRIP_VECTORS if slabs.vectors_wrap else 1
    )
    # Each of those has the most threads that a block can. `holding` trims it to those it needs.
    for untrimmed in folds:
        strip_threads = untrimmed.block_size * untrimmed.vectors_per_thread() / vectors
        splits: list[tuple[int, Sync]] = [(parts, "cluster") for parts in cluster_sizes]
        if may_use_grid and untrimmed is folds[0]:  # A grid has room for the widest strips.
            for blocks_per_sm in table.FOLD_GRID_BLOCKS_PER_SM:
                parts = int(gpu.sm_count * blocks_per_sm / untrimmed.strip_count)
                if parts >= table.MIN_FOLD_GRID_PARTS:
                    splits.append((parts, "grid"))
        for parts, sync in splits:
            if parts > 1 and not WARP < strip_threads / parts < 2 * table.MAX_FOLD_BLOCK_SIZE:
                continue  # A part would leave most of a block idle, or is far too large for one.
            fold = untrimmed.holding(vectors, parts)
            # A fragment that is at most half full is kept only if there is no smaller one.
            is_well_filled = 2 * fold.vectors_per_thread(parts) > vectors
            fits = fold.block_size <= table.MAX_FOLD_BLOCK_SIZE
            if fits and (is_well_filled or vectors <= fewest_vectors):
                yield fold, _tiling(fold, "registers", vectors, parts, sync)


def _staged(gpu: Gpu, slabs: Slabs) -> Choices:
    """Yield blocks and clusters that keep their whole strips in shared memory."""
    vectors = _staged_fragment_vectors(slabs)
    for block_size in table.STAGED_FOLD_BLOCK_SIZES:
        for fold in _folds(slabs, block_size):
            for parts in gpu.cluster_sizes():
                fragments = ceil_div(fold.vectors_per_thread(parts), vectors)
                if fragments in table.STAGED_FOLD_FRAGMENTS:
                    # With the last fragment filled up, fewer threads may be enough.
                    trimmed = fold.holding(fragments * vectors, parts)
                    chosen = trimmed if trimmed.block_size < fold.block_size else fold
                    yield chosen, _tiling(chosen, "shared", vectors, parts)


def _partly_staged(gpu: Gpu, slabs: Slabs) -> Choices:
    """Yield blocks that fill an SM's shared memory, and stream the rest of their parts."""
    for blocks_per_sm in (1, 2):
        block_size = table.ONLINE_BLOCK_SIZE // blocks_per_sm
        for fold in _folds(slabs, block_size, least_across=table.MIN_PARTLY_STAGED_STRIP_VECTORS):
            yield from _partly_staged_in_clusters(gpu, fold, blocks_per_sm)
            if gpu.has_cooperative_launch:
                yield from _partly_staged_in_grid(gpu, fold, blocks_per_sm)


def _partly_staged_in_clusters(gpu: Gpu, fold: Fold, blocks_per_sm: int) -> Choices:
    """Yield the blocks and clusters that can stage a good share of a strip, but not all of it."""
    vectors = _staged_fragment_vectors(fold.slabs)
    strip_bytes = _staged_strip_bytes(fold)
    for parts in gpu.cluster_sizes(table.FOLD_CLUSTER_SIZES):
        room = _staging_room(gpu, fold, blocks_per_sm, cluster_size=parts)
        if table.MIN_FOLD_STAGED_SHARE <= parts * room / strip_bytes < 1:
            yield fold, _tiling(fold, "partly_shared", vectors, parts, staging_bytes=room)


def _partly_staged_in_grid(gpu: Gpu, fold: Fold, blocks_per_sm: int) -> Choices:
    """Yield cooperative grids. With more waves, each strip gets more blocks and more is staged."""
    vectors = _staged_fragment_vectors(fold.slabs)
    room = _staging_room(gpu, fold, blocks_per_sm)
    if room < fold.fragment_bytes(vectors):
        return
    blocks = blocks_per_sm * gpu.sm_count
    wave_counts = {1}
    # A slab's strips share cache lines and should run together, so only whole slabs get waves.
    if fold.strip_width == fold.slabs.width:
        waves_to_stage_all = fold.strip_count * _staged_strip_bytes(fold) / (blocks * room)
        wave_counts |= {math.ceil(waves_to_stage_all * each) for each in table.WAVE_STAGED_SHARES}
    for waves in sorted(wave_counts):
        strips_at_once = ceil_div(fold.strip_count, waves)
        # Each part gets at least one fragment.
        parts = min(blocks // strips_at_once, ceil_div(fold.vectors_per_thread(), vectors))
        if parts > 1 and parts * strips_at_once > table.MIN_FOLD_WAVE_SHARE * blocks:
            tiling = _tiling(fold, "partly_shared", vectors, parts, "grid", staging_bytes=room)
            yield fold, tiling._replace(waves=ceil_div(fold.strip_count, strips_at_once))


def _streamed(gpu: Gpu, slabs: Slabs) -> Choices:
    """Yield a block for each strip, and also enough parts to fill the GPU, in two launches.

    Nothing has to fit on the chip, so this has a tiling for columns of any length.
    """
    fragment_registers = table.STREAMED_FOLD_FRAGMENT_REGISTERS[slabs.layout.acc_dtype]
    vectors = _fragment_vectors(slabs, fragment_registers)
    registers = _register_limit(slabs, "streamed", vectors)
    # A part's length has a limit. Half of that leaves room to round up to whole fragments.
    fewest_parts = ceil_div(slabs.length, MAX_PART_LENGTH // 2)
    some_block_fits = False
    for block_size in table.STREAMED_FOLD_BLOCK_SIZES:
        # The smallest blocks are only for states so large that no other block has room for them.
        if some_block_fits and block_size < table.WARP_BLOCK_SIZE:
            break
        for fold in _folds(slabs, block_size):
            shared_bytes = SHARED_HEADER + fold.reduction_bytes()
            resident = resident_blocks(gpu, fold.block_size, registers, shared_bytes)
            some_block_fits |= resident > 0
            fragments = ceil_div(fold.vectors_per_thread(), vectors)
            part_counts = {max(fewest_parts, 1)}
            for fill in table.STREAMED_FOLD_FILLS:
                blocks = max(int(resident // gpu.sm_count * fill), 1) * gpu.sm_count
                part_counts.add(max(min(blocks // fold.strip_count, fragments), fewest_parts))
            for parts in sorted(part_counts):
                sync: Sync = "launches" if parts > 1 else "cluster"
                yield fold, _tiling(fold, "streamed", vectors, parts, sync)


def _staging_room(gpu: Gpu, fold: Fold, blocks_per_sm: int, cluster_size: int = 1) -> int:
    """Return the bytes of shared memory that a block has left for staging, after its slots."""
    of_block = (gpu.shared_bytes + RESERVED_SHARED_BYTES) // blocks_per_sm - RESERVED_SHARED_BYTES
    return of_block - SHARED_HEADER - fold.reduction_bytes(cluster_size)


def _staged_strip_bytes(fold: Fold) -> int:
    """Return the shared memory that it would take to stage a whole strip."""
    return fold.vectors_per_thread() * fold.fragment_bytes(1)


def _fragment_vectors(slabs: Slabs, registers: int) -> int:
    """Return the vectors in a fragment that takes this many registers."""
    numbers = slabs.vector_size * slabs.layout.operation.sizes.element
    return max(registers // (numbers * _registers_per_number(slabs)), 1)


def _staged_fragment_vectors(slabs: Slabs) -> int:
    vectors = _fragment_vectors(slabs, table.STAGED_FOLD_FRAGMENT_REGISTERS)
    return min(vectors, table.MAX_STAGED_VECTORS)


def _registers_per_number(slabs: Slabs) -> int:
    return 2 if slabs.is_float64 else 1


def _register_limit(slabs: Slabs, storage: Storage, vectors: int) -> int:
    """Return the register limit for a fragment of `vectors`, plus a state for each component."""
    sizes = slabs.layout.operation.sizes
    numbers = slabs.vector_size * (vectors * sizes.element + sizes.state)
    used = numbers * _registers_per_number(slabs)
    limits = table.STREAMED_FOLD_REGISTER_LIMITS
    if storage != "streamed":
        limits = table.FOLD_REGISTER_LIMITS
        used += table.FLOAT64_FOLD_REGISTERS if slabs.is_float64 else 0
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
        storage=storage,
        threads_per_row=fold.threads_along,
        vectors=vectors,
        threads_across=fold.threads_across,
        parts=parts,
        sync=sync,
        block_size=0,
        staging_bytes=staging_bytes,
        max_vector_size=fold.slabs.max_vector_size,
        registers=_register_limit(fold.slabs, storage, vectors),
        fold=fold.kind,
    )
