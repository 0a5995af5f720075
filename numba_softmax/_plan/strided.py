"""The strided kernel's plan: from a tiling that has a fold, to its launches and parameters.

Read `_cuda/kernels/strided/__init__.py` first. It explains the words (slab, strip, fold, lap, part
and end), and follows one array from its plan to its stores. A plan is worked out in this order:

    Slabs      the array's columns, and the vectors that they can be moved in
    Fold       how one block's threads lie over a strip
    Shares     how much work that gives each block and each thread
    fold_plan  the launches

`strided_tilings.py` lists the tilings that are worth trying. Columns that need only a few lanes
each have no fold, and `build.py` plans them.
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
    Params,
    slot_bytes,
    small_reciprocal,
)

MAX_PART_LENGTH = 2**31  # The kernel counts the indices within a part in 32 bits.
# The fewest threads across a strip, if the slab has ends. The strip then has more than two vectors'
# worth of columns, and is still a vector wide after it has lent some to the slab's last strip.
MIN_ACROSS_WITH_ENDS = 3
VECTORS_PER_SECTOR = 2  # A sector is the 32 bytes that the GPU's caches move at the least.
# A flat fold counts its vectors from the start of a cache line, so the first few may start too
# early to be loaded: by up to a cache line and one vector. Their threads start one lap later. A lap
# of this many threads is long enough for that.
MIN_FLAT_THREADS = 2 * VECTORS_PER_CACHE_LINE
STATES_READ_AT_ONCE = 4  # By each lane of a gather: see `_cuda/kernels/strided/gather.py`.


@dataclass(frozen=True)
class Slabs:
    """A layout's columns, with the vectors that they can be moved in.

    The properties are cached, because the planner asks for them for each tiling that it weighs.
    """

    layout: Layout
    max_vector_size: int = VECTOR_BYTES

    @cached_property
    def alignment(self) -> Alignment:
        return align_fold(self.layout, self.max_vector_size)

    @cached_property
    def width(self) -> int:
        """The columns in one slab."""
        return self.layout.kept[0].size

    @cached_property
    def length(self) -> int:
        return self.layout.length

    @cached_property
    def count(self) -> int:
        """The slabs in the array."""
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
    def vectors_wrap(self) -> bool:
        return self.alignment.has_head_and_tail

    @cached_property
    def state_bytes(self) -> int:
        return slot_bytes(self.layout.operation, self.layout.acc_dtype, 1)

    @cached_property
    def grain(self) -> int:
        """The step, in elements, between the places in a vector at which a slab row can start.

        In an aligned array with vectors of 4, it is 4 for a width of 8, 2 for 6, and 1 for 5.
        """
        if not self.vectors_wrap:
            return self.vector_size
        offsets = slab_offsets(self.layout, self.layout.operation.leading_operand, self.vector_size)
        return math.gcd(self.width, self.vector_size, *offsets)

    @cached_property
    def row_period(self) -> int:
        """Slab rows that are this far apart start at the same place within a vector."""
        return self.vector_size // math.gcd(self.width, self.vector_size)

    @cached_property
    def flat_periods(self) -> list[int]:
        """Three *periods*, the best first. A flat fold's threads are a multiple of one of them.

        A lap must be whole slab rows, and the last period ensures only that. The first makes it
        whole cache lines too, and the second whole sectors, so that every warp's access starts on
        one. For 5 columns of float32, they are 40, 10 and 5 threads.
        """
        for_whole_rows = self.width * self.row_period // self.vector_size
        alignments = VECTORS_PER_CACHE_LINE, VECTORS_PER_SECTOR, 1
        return [math.lcm(for_whole_rows, vectors) for vectors in alignments]

    def flat(self, block_size: int) -> "Fold | None":
        """Return a flat fold of at most `block_size` threads, or None if half would be idle."""
        for period in self.flat_periods:
            threads = block_size // period * period
            if threads >= table.MIN_FOLD_SHARE * block_size:
                break
        if 2 * threads <= block_size:
            return None
        return Fold(self, "flat", threads_across=threads, threads_along=1)

    def strips(self, block_size: int, max_across: int) -> "Fold | None":
        """Return a fold into equal strips of at most `max_across` vectors, if there is one."""
        vector_size = self.vector_size
        if self.vectors_wrap and self.width < 2 * vector_size:
            return None
        # A strip may start this many elements into a vector, so its threads need room for those.
        spare = vector_size - self.grain
        strips = ceil_div(self.width, max_across * vector_size - spare)
        strip_width = round_up(ceil_div(self.width, strips), self.grain)
        across = ceil_div(strip_width + spare, vector_size)
        if self.vectors_wrap:
            across = max(across, MIN_ACROSS_WITH_ENDS)
        if strips > 1 and not spare:  # Make an aligned strip a whole number of cache lines wide.
            across = min(round_up(across, VECTORS_PER_CACHE_LINE), max_across)
        along = block_size // across // self.row_period * self.row_period
        return Fold(self, "strips", threads_across=across, threads_along=along) if along else None


@dataclass(frozen=True)
class Fold:
    """One way to lay a block's threads over a strip.

    In "strips", the threads form a rectangle: `threads_across` of them share a slab row, and there
    are `threads_along` such rows. A "flat" fold is one line of `threads_across` threads, which runs
    on through several slab rows. Its `threads_along` is 1.
    """

    slabs: Slabs
    kind: FoldKind
    threads_across: int
    threads_along: int

    @cached_property
    def block_size(self) -> int:
        return round_up(self.threads_across * self.threads_along, WARP)

    @cached_property
    def strip_width(self) -> int:
        """The columns that the threads cover in every slab row, however that row is aligned."""
        slabs = self.slabs
        if self.kind == "flat":
            return slabs.width
        return min((self.threads_across - 1) * slabs.vector_size + slabs.grain, slabs.width)

    @cached_property
    def lap_length(self) -> int:
        """The slab rows that the block covers with one vector for each thread."""
        if self.kind == "flat":
            return self.threads_across * self.slabs.vector_size // self.slabs.width
        return self.threads_along

    @cached_property
    def strip_count(self) -> int:
        """The strips in the whole array."""
        slabs = self.slabs
        return ceil_div(slabs.width, self.strip_width) * slabs.count

    def vectors_per_thread(self, parts: int = 1) -> int:
        """Return the laps in each of `parts`. A thread has one vector in each lap."""
        laps = max(ceil_div(self.slabs.length, self.lap_length), 1)
        return ceil_div(laps, parts)

    def holding(self, vectors: int, parts: int = 1) -> "Fold":
        """Return a fold of the same strips, resized so that no thread has more than `vectors`.

        It has about the fewest threads with which `parts` blocks then cover a strip.
        """
        slabs = self.slabs
        lap_length = ceil_div(slabs.length, vectors * parts)
        if self.kind == "strips":
            return replace(self, threads_along=round_up(lap_length, slabs.row_period))
        needed = max(ceil_div(lap_length * slabs.width, slabs.vector_size), MIN_FLAT_THREADS)
        # Take the best period that leaves no more than about an eighth of the threads idle.
        most_threads = round_up(ceil_div(needed * 8, 7), WARP)
        for period in slabs.flat_periods:
            threads = round_up(needed, period)
            if threads <= most_threads:
                break
        return replace(self, threads_across=threads)

    @cached_property
    def parts_offset(self) -> int:
        """The bytes of shared memory for the ends' slots and the threads' slots, with their gaps.

        The parts' slots come after those. `_cuda/kernels/strided/slots.py` has the picture.
        """
        size = self.slabs.state_bytes
        of_threads = self.lap_length * self.strip_width * size
        gaps = (of_threads >> BANK_ROW_BYTES_LOG2) * min(size, VECTOR_BYTES)
        return round_up(2 * END_ELEMENTS * size + of_threads + gaps, VECTOR_BYTES)

    def reduction_bytes(self, cluster_size: int = 1) -> int:
        """Return the shared memory for all the slots.

        It takes the place of the other kernels' reduction buffers, so it is rounded up as they are.
        """
        size = self.parts_offset
        if cluster_size > 1:
            size += cluster_size * self.strip_width * self.slabs.state_bytes
        return round_up(size, REDUCTION_BUFFERS * SHARED_HEADER)

    def fragment_bytes(self, vectors: int) -> int:
        """Return the shared memory that stages one fragment of every thread."""
        return self.block_size * vectors * len(self.slabs.layout.operation.inputs) * VECTOR_BYTES


class Shares(NamedTuple):
    """What a tiling gives each block and each thread of a fold to do."""

    parts: int  # The blocks that share a strip.
    vectors: int  # The vectors of one thread, in all its fragments.
    fragments: int  # The fragments of one thread.
    staged_fragments: int  # How many of those stay in shared memory.
    reduction_bytes: int  # A block's shared memory for slots.
    shared_bytes: int  # All of a block's shared memory.
    lanes: int  # The lanes that gather one column's states from the block's threads.
    part_lanes: int  # The lanes that gather one column's states from the parts.
    # Whether there is a *merge*, in which the blocks divide the columns among them, and each column
    # has its parts' states gathered once. Without one, every block gathers them for every column.
    is_merged: bool


def fold_plan(layout: Layout, gpu: Gpu, tiling: Tiling) -> Plan:
    """Return the plan for a tiling with a fold, or raise a ValueError that names a broken limit."""
    assert tiling.fold is not None
    slabs = Slabs(with_slabs(layout), tiling.max_vector_size)
    fold = Fold(
        slabs,
        tiling.fold,
        threads_across=tiling.threads_across,
        threads_along=tiling.threads_per_row,
    )
    _check_fold(fold)
    config = _config(slabs, gpu, tiling)
    shares = _shares(fold, tiling)
    if shares.fragments * config.vectors * fold.lap_length >= MAX_PART_LENGTH:
        raise ValueError("a block takes fewer than 2**31 elements of a column")

    launch = Launch(
        config,
        grid=(ceil_div(fold.strip_count, tiling.waves), shares.parts),
        block_size=fold.block_size,
        shared_bytes=shares.shared_bytes,
        pdl=tiling.pdl and gpu.has_pdl,
    )
    check_limits(slabs.layout, gpu, tiling.sync, launch, shares.fragments)
    launches = launches_of(launch, tiling.sync)
    params = _params(config, fold, tiling, shares)
    if shares.is_merged and tiling.sync == "launches":
        first, second = launches
        merge = _merge_launch(launch, params.fold)
        # A merge stores the row outputs itself, if they are all that the operation has.
        launches = (first, merge) if layout.operation.is_read_only else (first, merge, second)

    scratch_bytes = 0
    if config.scope == "grid":  # It has the parts' slots of every strip.
        scratch_bytes = fold.strip_count * shares.parts * fold.strip_width * slabs.state_bytes
    return Plan(
        kernel=config.kernel,
        reason=reason_for(slabs.layout, launches, params, fold.strip_width),
        launches=launches,
        params=params,
        scratch_bytes=scratch_bytes,
        tiling=tiling,
        layout=layout,
    )


def _shares(fold: Fold, tiling: Tiling) -> Shares:
    operation = fold.slabs.layout.operation
    is_clustered = tiling.sync == "cluster"
    vectors = fold.vectors_per_thread(tiling.parts)
    # A cluster keeps its size. A grid drops any parts that rounding up has left with nothing to do.
    parts = tiling.parts if is_clustered else ceil_div(fold.vectors_per_thread(), vectors)
    fragments = ceil_div(vectors, tiling.vectors)
    fragment_bytes = fold.fragment_bytes(tiling.vectors)
    staged = fragments if tiling.storage == "shared" else 0
    if tiling.storage == "partly_shared":
        staged = min(tiling.staging_bytes // fragment_bytes, fragments)
    reduction_bytes = fold.reduction_bytes(parts if is_clustered else 1)
    threads_per_column = fold.block_size // fold.strip_width
    part_lanes = _gather_lanes(threads_per_column, states=parts)
    uses_scratch = not is_clustered and tiling.parts > 1 and operation.reduces
    has_many_parts = parts > table.MAX_GATHERED_PARTS * part_lanes
    return Shares(
        parts=parts,
        vectors=vectors,
        fragments=fragments,
        staged_fragments=staged,
        reduction_bytes=reduction_bytes,
        shared_bytes=SHARED_HEADER + reduction_bytes + staged * fragment_bytes,
        lanes=_gather_lanes(threads_per_column, states=fold.lap_length),
        part_lanes=part_lanes,
        is_merged=uses_scratch and (operation.is_read_only or has_many_parts),
    )


def _params(config: KernelConfig, fold: Fold, tiling: Tiling, shares: Shares) -> Params:
    layout = fold.slabs.layout
    # The strided kernel numbers strips where the other kernels number rows.
    inner, *outer = layout.kept
    kept = [inner._replace(size=ceil_div(inner.size, fold.strip_width)), *outer]
    is_causal = layout.operation.fusion.causal
    return config.example_params._replace(
        kept=FastDivShape.of(kept),
        reduced=FastDivShape.of(layout.reduced),
        valid_length_growths=tuple(each.valid_length_growth for each in kept) if is_causal else (),
        valid_length=layout.valid_length,
        slab_width=inner.size,
        length=layout.length,
        fragments=shares.fragments,
        staged_fragments=shares.staged_fragments,
        # Staged fragments start after the reduction buffers, so the slots count as those buffers.
        region_bytes=shares.reduction_bytes // REDUCTION_BUFFERS,
        fold=_fold_params(fold, tiling, shares),
    )


def _fold_params(fold: Fold, tiling: Tiling, shares: Shares) -> FoldParams:
    slabs = fold.slabs
    borrowed_columns = 0
    if fold.kind == "strips":
        last_strip_width = (slabs.width - 1) % fold.strip_width + 1
        borrowed_columns = max(slabs.vector_size - last_strip_width, 0)

    merge_lanes = _gather_lanes(WARP, states=shares.parts)
    if not shares.is_merged:
        merged_columns = 0
    elif tiling.sync == "launches":  # The merge kernel's blocks take a column for each few lanes.
        merged_columns = table.MERGE_BLOCK_SIZE // merge_lanes
    else:  # The strip's blocks divide its columns among them.
        merged_columns = ceil_div(fold.strip_width, shares.parts)
    part_lanes = 1 if shares.is_merged else shares.part_lanes  # A merge leaves one state a column.

    return FoldParams(
        strip_width=fold.strip_width,
        lap_length=fold.lap_length,
        part_length=shares.vectors * fold.lap_length,
        threads=fold.threads_across * fold.threads_along,
        threads_across=fold.threads_across,
        across_reciprocal=small_reciprocal(fold.threads_across),
        width_reciprocal=small_reciprocal(slabs.width),
        parts=shares.parts,
        borrowed_columns=borrowed_columns,
        strips=fold.strip_count,
        waves=tiling.waves,
        lanes_log2=_log2(shares.lanes),
        part_lanes_log2=_log2(part_lanes),
        merged_columns=merged_columns,
        merge_lanes_log2=_log2(merge_lanes),
        parts_offset=fold.parts_offset,
    )


def _merge_launch(launch: Launch, fold: FoldParams) -> Launch:
    """Return the merge kernel's launch. It moves no vectors, so one kernel serves every fold."""
    config = launch.config.of_single_elements._replace(
        which_launch="merge", registers=table.DEFAULT_REGISTERS
    )
    return Launch(
        config,
        grid=(fold.strips, ceil_div(fold.strip_width, fold.merged_columns)),
        block_size=table.MERGE_BLOCK_SIZE,
        shared_bytes=0,
        pdl=launch.pdl,
    )


def _check_fold(fold: Fold) -> None:
    """Raise a ValueError unless each component of a thread's vectors stays in one column.

    `Slabs` makes only such folds. But a user may pass a plan along with an array that has another
    alignment than it was made for, and so another vector size.
    """
    slabs = fold.slabs
    vector_size = slabs.vector_size
    if fold.kind == "flat":
        is_valid = fold.threads_across * vector_size % slabs.width == 0
    else:
        is_narrow = slabs.width < 2 * vector_size or fold.threads_across < MIN_ACROSS_WITH_ENDS
        is_periodic = fold.threads_along * slabs.width % vector_size == 0
        is_valid = is_periodic and not (slabs.vectors_wrap and is_narrow)
    if not is_valid:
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
        vectors_wrap=slabs.vectors_wrap,
    )


def _gather_lanes(most: int, states: int) -> int:
    """Return how many lanes gather a column that has this many states: a power of two.

    It is enough for each lane to read only STATES_READ_AT_ONCE, but is at most `most`, and a warp.
    """
    enough = 1 << (ceil_div(states, STATES_READ_AT_ONCE) - 1).bit_length()
    return min(enough, WARP, 1 << _log2(max(most, 1)))


def _log2(number: int) -> int:
    """Return the logarithm, rounded down."""
    return number.bit_length() - 1
