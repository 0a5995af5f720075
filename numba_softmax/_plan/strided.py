"""From a tiling of columns that take a block or more, to the launches of the strided kernel.

A *slab* is the columns that lie side by side in memory, with all their length, and a *strip* the
columns that a block takes. `_cuda/kernels/strided/kernels.py` has the picture.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from .._problem.layout import VECTOR_BYTES, Layout
from .._support.integers import ceil_div, round_up
from . import table
from .alignment import Alignment, align_fold, slab_offsets
from .build import Gpu, Launch, Plan, Tiling, check_limits, launches_of, reason_for, with_slabs
from .config import (
    BANK_ROW_BYTES_LOG2,
    END_ELEMENTS,
    REDUCTION_BUFFERS,
    SHARED_HEADER,
    VECTORS_PER_CACHE_LINE,
    WARP,
    FastDivShape,
    FoldKind,
    FoldParams,
    KernelConfig,
    slot_bytes,
    small_reciprocal,
)

MAX_PART_LENGTH = 2**31
# Across a strip with ends. It is then still a vector wide once the last has borrowed its columns.
MIN_ACROSS_WITH_ENDS = 3


@dataclass(frozen=True)
class Slabs:
    """A layout's columns, with the vectors that they can be moved in."""

    layout: Layout
    max_vector_size: int = VECTOR_BYTES

    @cached_property
    def alignment(self) -> Alignment:
        return align_fold(self.layout, self.max_vector_size)

    @cached_property
    def width(self) -> int:
        return self.layout.kept[0].size

    @cached_property
    def length(self) -> int:
        return self.layout.length

    @cached_property
    def count(self) -> int:
        return self.layout.rows // self.width

    @cached_property
    def itemsizes(self) -> tuple[int, ...]:
        return self.layout.itemsizes

    @cached_property
    def is_float64(self) -> bool:
        return self.layout.acc_dtype == "float64"

    @cached_property
    def vector_size(self) -> int:
        return self.alignment.vector_size

    @cached_property
    def has_ends(self) -> bool:
        return self.alignment.has_head_and_tail

    @cached_property
    def state_bytes(self) -> int:
        return slot_bytes(self.layout.operation, self.layout.acc_dtype, 1)

    @cached_property
    def grain(self) -> int:
        """Every row starts at a multiple of this many elements from an aligned address."""
        if not self.has_ends:
            return self.vector_size
        offsets = slab_offsets(self.layout, self.layout.operation.leading_operand, self.vector_size)
        return math.gcd(self.width, self.vector_size, *offsets)

    @cached_property
    def row_period(self) -> int:
        """After this many rows, a row starts at the same place in a vector as the first does."""
        return self.vector_size // math.gcd(self.width, self.vector_size)

    @cached_property
    def flat_periods(self) -> list[int]:
        """A flat fold's threads are a multiple of one of these, of which the first is the best.

        Each warp's access should start on a cache line, or at least on a 32-byte sector.
        """
        period = self.width * self.row_period // self.vector_size
        return [math.lcm(period, each) for each in (VECTORS_PER_CACHE_LINE, 2, 1)]

    def flat(self, block_size: int) -> "Fold | None":
        """Return the fold whose vectors cover whole rows, in about this many threads at most."""
        for multiple in self.flat_periods:
            if (threads := block_size // multiple * multiple) >= table.MIN_FOLD_SHARE * block_size:
                break
        return Fold(self, "flat", threads, 1) if 2 * threads > block_size else None

    def strips(self, block_size: int, max_across: int) -> "Fold | None":
        """Return the fold into equal strips of at most `max_across` vectors."""
        size, spare = self.vector_size, self.vector_size - self.grain
        if self.has_ends and self.width < 2 * size:
            return None
        strips = ceil_div(self.width, max_across * size - spare)
        across = ceil_div(round_up(ceil_div(self.width, strips), self.grain) + spare, size)
        across = max(across, MIN_ACROSS_WITH_ENDS * self.has_ends)
        if strips > 1 and not spare:  # Aligned strips keep to whole cache lines.
            across = min(round_up(across, VECTORS_PER_CACHE_LINE), max_across)
        along = block_size // across // self.row_period * self.row_period
        return Fold(self, "strips", across, along) if along else None


@dataclass(frozen=True)
class Fold:
    """One way to lay a block's threads over a strip."""

    slabs: Slabs
    kind: FoldKind
    threads_across: int
    threads_along: int

    @cached_property
    def block_size(self) -> int:
        return round_up(self.threads_across * self.threads_along, WARP)

    @cached_property
    def strip_width(self) -> int:
        slabs = self.slabs
        if self.kind == "flat":
            return slabs.width
        return min((self.threads_across - 1) * slabs.vector_size + slabs.grain, slabs.width)

    @cached_property
    def step_length(self) -> int:
        """The indices along a column from one of a thread's vectors to the next."""
        if self.kind == "flat":
            return self.threads_across * self.slabs.vector_size // self.slabs.width
        return self.threads_along

    @cached_property
    def groups(self) -> int:
        """The number of strips in the array, each of which has one group of threads."""
        slabs = self.slabs
        return ceil_div(slabs.width, self.strip_width) * slabs.count

    def vectors_per_thread(self, parts: int = 1) -> int:
        return ceil_div(max(ceil_div(self.slabs.length, self.step_length), 1), parts)

    def holding(self, vectors: int, parts: int = 1) -> "Fold":
        """Return the fold of these strips with the fewest threads that take `vectors` each."""
        slabs = self.slabs
        spacing = ceil_div(slabs.length, vectors * parts)
        if self.kind == "strips":
            return replace(self, threads_along=round_up(spacing, slabs.row_period))
        # A thread that starts before the slab skips one step, which must be over a cache line.
        needed = max(ceil_div(spacing * slabs.width, slabs.vector_size), WARP // 2)
        for period in slabs.flat_periods:  # The best that leaves only about an eighth idle.
            threads = round_up(needed, period)
            if threads <= round_up(ceil_div(needed * 8, 7), WARP):
                break
        return replace(self, threads_across=threads)

    @cached_property
    def blocks_offset(self) -> int:
        """Return the bytes for the states of the slab's ends, and of the slots with their gaps."""
        size = self.slabs.state_bytes
        of_slots = self.step_length * self.strip_width * size
        gaps = (of_slots >> BANK_ROW_BYTES_LOG2) * min(size, VECTOR_BYTES)
        return round_up(2 * END_ELEMENTS * size + of_slots + gaps, VECTOR_BYTES)

    def reduction_bytes(self, cluster_size: int = 1) -> int:
        of_blocks = cluster_size * self.strip_width * self.slabs.state_bytes * (cluster_size > 1)
        return round_up(self.blocks_offset + of_blocks, REDUCTION_BUFFERS * SHARED_HEADER)

    def fragment_bytes(self, vectors: int) -> int:
        """Return the shared memory that stages one fragment of every thread."""
        return self.block_size * vectors * len(self.slabs.layout.operation.inputs) * VECTOR_BYTES


class Shares(NamedTuple):
    """What a tiling gives each block and each thread of a fold to do."""

    parts: int
    vectors: int  # Of one thread, in all its fragments.
    fragments: int
    staged_fragments: int
    reduction_bytes: int
    shared_bytes: int
    lanes: int  # That gather one column's states from the block's threads,
    part_lanes: int  # and from the parts.
    # Unless this is set, every block gathers all the parts' states of every column. If it is, the
    # blocks divide that work among them first.
    is_merged: bool


def shares_of(fold: Fold, tiling: Tiling) -> Shares:
    operation = fold.slabs.layout.operation
    is_clustered = tiling.sync == "cluster"
    vectors = fold.vectors_per_thread(tiling.parts)
    parts = tiling.parts if is_clustered else ceil_div(fold.vectors_per_thread(), vectors)
    fragments = ceil_div(vectors, tiling.vectors)
    fragment_bytes = fold.fragment_bytes(tiling.vectors)
    staged = fragments if tiling.storage == "shared" else 0
    if tiling.storage == "partly_shared":
        staged = min(tiling.staging_bytes // fragment_bytes, fragments)
    reduction_bytes = fold.reduction_bytes(parts if is_clustered else 1)
    most_lanes = fold.block_size // fold.strip_width
    part_lanes = _lanes(most_lanes, parts)
    has_grid_states = not is_clustered and tiling.parts > 1 and operation.reduces
    return Shares(
        parts,
        vectors,
        fragments,
        staged,
        reduction_bytes,
        SHARED_HEADER + reduction_bytes + staged * fragment_bytes,
        _lanes(most_lanes, fold.step_length),
        part_lanes,
        has_grid_states and (operation.per_row or parts > table.MAX_GATHERED_PARTS * part_lanes),
    )


def fold_plan(layout: Layout, gpu: Gpu, tiling: Tiling) -> Plan:
    """As `build`, for a tiling that has a fold."""
    assert tiling.fold is not None
    given, layout = layout, with_slabs(layout)
    slabs = Slabs(layout, tiling.max_vector_size)
    fold = Fold(slabs, tiling.fold, tiling.threads_across, tiling.threads_per_row)
    _check_fold(fold)
    config = _config(slabs, gpu, tiling)
    shares = shares_of(fold, tiling)
    parts, strip_width = shares.parts, fold.strip_width
    if shares.fragments * config.vectors * fold.step_length >= MAX_PART_LENGTH:
        raise ValueError("a block takes fewer than 2**31 elements of a column")

    pdl = tiling.pdl and gpu.has_pdl
    grid = ceil_div(fold.groups, tiling.waves), parts
    launch = Launch(config, grid, fold.block_size, shares.shared_bytes, pdl)
    check_limits(layout, gpu, tiling.sync, launch, shares.fragments)
    launches = launches_of(launch, tiling.sync)
    merge_lanes = _lanes(WARP, parts)
    merged_columns = ceil_div(strip_width, parts) * shares.is_merged
    if shares.is_merged and tiling.sync == "launches":
        merged_columns = table.MERGE_BLOCK_SIZE // merge_lanes
        grid = fold.groups, ceil_div(strip_width, merged_columns)
        merge = Launch(_merge_config(config), grid, table.MERGE_BLOCK_SIZE, 0, pdl)
        launches = (launches[0], merge, *launches[1:] * (not layout.operation.per_row))

    # The strided kernel numbers strips where the other kernels number rows.
    inner, *outer = layout.kept
    kept = [inner._replace(size=ceil_div(inner.size, strip_width)), *outer]
    last_width = (inner.size - 1) % strip_width + 1
    is_causal = layout.operation.fusion.causal
    params = config.example_params._replace(
        kept=FastDivShape.of(kept),
        reduced=FastDivShape.of(layout.reduced),
        valid_length_growths=tuple(each.valid_length_growth for each in kept if is_causal),
        valid_length=layout.valid_length,
        slab_width=inner.size,
        length=layout.length,
        fragments=shares.fragments,
        staged_fragments=shares.staged_fragments,
        region_bytes=shares.reduction_bytes // REDUCTION_BUFFERS,
        fold=FoldParams(
            strip_width,
            fold.step_length,
            part_length=shares.vectors * fold.step_length,
            threads=fold.threads_across * fold.threads_along,
            threads_across=fold.threads_across,
            across_reciprocal=small_reciprocal(fold.threads_across),
            width_reciprocal=small_reciprocal(slabs.width),
            parts=parts,
            borrowed_columns=max(slabs.vector_size - last_width, 0) * (tiling.fold == "strips"),
            strips=fold.groups,
            waves=tiling.waves,
            lanes_log2=shares.lanes.bit_length() - 1,
            part_lanes_log2=0 if merged_columns else shares.part_lanes.bit_length() - 1,
            merged_columns=merged_columns,
            merge_lanes_log2=merge_lanes.bit_length() - 1,
            blocks_offset=fold.blocks_offset,
        ),
    )
    scratch_bytes = fold.groups * parts * strip_width * slabs.state_bytes * (config.scope == "grid")
    reason = reason_for(layout, launches, params, strip_width)
    return Plan(config.kernel, reason, launches, params, scratch_bytes, tiling, given)


def _check_fold(fold: Fold) -> None:
    """Raise a ValueError unless each slot of a thread's vectors stays in one column.

    A user's plan may be given an array with another alignment, and so another vector size.
    """
    slabs = fold.slabs
    size = slabs.vector_size
    if fold.kind == "flat":
        is_periodic = fold.threads_across * size % slabs.width == 0
    else:
        is_narrow = slabs.width < 2 * size or fold.threads_across < MIN_ACROSS_WITH_ENDS
        is_narrow &= slabs.has_ends
        is_periodic = fold.threads_along * slabs.width % size == 0 and not is_narrow
    if not is_periodic:
        raise ValueError("its threads' vectors would not keep to their columns")


def _config(slabs: Slabs, gpu: Gpu, tiling: Tiling) -> KernelConfig:
    layout = slabs.layout
    return KernelConfig(
        operation=layout.operation,
        dtypes=layout.dtypes,
        kept_rank=len(layout.kept),
        reduced_rank=len(layout.reduced),
        capability=gpu.capability,
        storage=tiling.storage,
        scope=tiling.scope,
        which_launch="only",
        is_columns=True,
        accesses=slabs.alignment.accesses,
        vector_size=slabs.vector_size,
        vectors=tiling.vectors,
        head_tail_size=0,
        lanes_per_row=WARP,
        threads_across=1,
        registers=tiling.registers,
        fold=tiling.fold,
        has_ends=slabs.has_ends,
    )


def _merge_config(config: KernelConfig) -> KernelConfig:
    """A merge moves no vectors, so one kernel serves every fold."""
    return config.of_single_elements._replace(
        which_launch="merge", registers=table.DEFAULT_REGISTERS
    )


def _lanes(most: int, states: int) -> int:
    """Return how many lanes gather a column's states. Each reads four at a time."""
    lanes = max(min(most, WARP, 2 * ceil_div(states, 4) - 1), 1)
    return 1 << (lanes.bit_length() - 1)
