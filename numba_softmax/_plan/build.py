"""From a tiling, which says how rows are divided among threads, to the launches that do it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from .._problem.layout import VECTOR_BYTES, Dimension, Layout
from .._support.integers import ceil_div, round_up
from . import table
from .alignment import Alignment, align, interleaved_rows, scattered_option
from .config import (
    REDUCTION_BUFFERS,
    SHARED_HEADER,
    VECTORS_PER_CACHE_LINE,
    WARP,
    Access,
    FastDivShape,
    FoldKind,
    KernelConfig,
    Params,
    Scope,
    Storage,
)

# The hardware's limits.
REGISTERS_PER_SM = 65536
SCHEDULERS_PER_SM = 4  # Each has its own quarter of the registers.
MAX_BLOCKS_PER_SM = 16  # The lowest among the GPUs that are supported.
MAX_THREADS_PER_BLOCK = 1024
RESERVED_SHARED_BYTES = 1024  # Shared memory that the driver takes in every block.

# A selection's reduction buffers are this many times the usual size, since the sampler has many
# reductions, of up to eight numbers each.
SELECTION_BUFFER_FACTOR = 8

# How the blocks that share a row wait for each other: in a cluster, at a grid-wide sync, or from
# one launch to the next. Only a selection uses "none". A row in one part needs no sync.
Sync = Literal["cluster", "grid", "launches", "none"]


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, int]
    sm_count: int
    shared_bytes: int  # The most shared memory that one block may ask for.
    max_cluster_size: int  # 1 where there are no clusters.
    has_cooperative_launch: bool = True

    @property
    def has_pdl(self) -> bool:
        """Whether it has programmatic dependent launch, which overlaps a stream's kernels."""
        return self.capability >= (9, 0)

    def cluster_sizes(self, among: tuple[int, ...] = table.CLUSTER_SIZES) -> list[int]:
        return [size for size in among if size <= self.max_cluster_size]


class Tiling(NamedTuple):
    """How rows are divided among threads: the free choices, from which a whole plan follows."""

    storage: Storage
    threads_per_row: int  # The threads of one block that share a row.
    vectors: int  # The vectors in a thread's fragment.
    # For columns, the neighbouring threads that take neighbouring columns. It is 0 for rows, whose
    # vectors lie along a row and not across several.
    threads_across: int = 0
    parts: int = 1  # The blocks that share a row.
    sync: Sync = "cluster"  # How those blocks wait for each other. With one part, none has to.
    # The threads in a block, if a group fits in a warp and so a block holds several groups. With 0,
    # or with a larger group, each group or part is a block of its own.
    block_size: int = table.WARP_BLOCK_SIZE
    staging_bytes: int = 0  # Shared memory for a tile, or for as much of a row as stays there.
    max_vector_size: int = VECTOR_BYTES  # In elements. The default is no limit, even for bytes.
    registers: int = table.DEFAULT_REGISTERS  # The most that a thread may use.
    pdl: bool = True  # Programmatic dependent launch, where the GPU has it.
    fold: FoldKind | None = None  # For columns that take a block or more: see `strided.py`.
    waves: int = 1  # How many strips of a fold each block of a cooperative grid takes in turn.

    @property
    def scope(self) -> Scope:
        if self.parts > 1:
            return "cluster" if self.sync == "cluster" else "grid"
        fits_in_warp = max(self.threads_across, 1) * self.threads_per_row <= WARP
        return "warp" if fits_in_warp and self.block_size and not self.fold else "block"


# What a caller has fixed in advance: a kernel's name, a whole tiling, or nothing.
Choice = str | Tiling | None


class Launch(NamedTuple):
    config: KernelConfig
    grid: tuple[int, int]  # Blocks along x take different rows, and along y the parts of a row.
    block_size: int
    shared_bytes: int
    pdl: bool


@dataclass(frozen=True, repr=False)
class Plan:
    """The launches that compute a call. `kernel` names the kernel and `reason` says why."""

    kernel: str
    reason: str
    launches: tuple[Launch, ...] = ()
    params: Params | None = None
    scratch_bytes: int = 0  # Global memory through which a grid's blocks exchange their states.
    tiling: Tiling | None = None
    layout: Layout | None = None  # As the planner was given it.

    def __repr__(self) -> str:
        return f"Plan({self.kernel}: {self.reason})"


def part_length_of(length: int, parts: int, vector_length: int) -> int:
    """Return the elements in each part of a row: a whole number of cache lines of vectors."""
    if parts == 1:
        return length
    return round_up(ceil_div(length, parts), VECTORS_PER_CACHE_LINE * vector_length)


def vectors_in(part_length: int, vector_length: int, alignment: Alignment, *, in_warp: bool) -> int:
    """Return the vectors that a group needs room for.

    A block counts vectors from the start of a cache line, so an unaligned row needs spare ones.
    """
    skipped = VECTORS_PER_CACHE_LINE - 1 if alignment.has_head_and_tail and not in_warp else 0
    return max(part_length // vector_length, 1) + skipped


def build(layout: Layout, gpu: Gpu, tiling: Tiling) -> Plan:
    """Return the plan for `tiling`, or raise a ValueError that names the limit it breaks."""
    given = layout
    if tiling.storage != "tile" and not tiling.threads_across:
        layout = _in_order_of_scattered_option(layout)
    layout = _with_rank_of_attention(layout, gpu)
    if tiling.threads_across or (tiling.storage == "tile" and layout.is_columns):
        layout = with_slabs(layout)
    max_vector_size = 1 if tiling.storage == "tile" else tiling.max_vector_size
    alignment = align(layout, as_columns=tiling.threads_across > 0, max_vector_size=max_vector_size)
    config = _config(layout, gpu, tiling, alignment)
    in_warp = config.scope == "warp"
    if config.is_columns and not in_warp:
        raise ValueError("columns that take more than a warp need a fold")

    # Along a row: its parts, and the fragments that each thread takes in turn to cover a part.
    part_length = part_length_of(layout.length, tiling.parts, config.vector_length)
    parts = tiling.parts if tiling.sync == "cluster" else ceil_div(layout.length, part_length)
    vectors = vectors_in(part_length, config.vector_length, alignment, in_warp=in_warp)
    warp_fragments = ceil_div(vectors, config.lanes_per_row * config.vectors)  # Over all warps.
    fragments = ceil_div(warp_fragments * config.lanes_per_row, tiling.threads_per_row)

    # Across the rows: the groups of threads that share a row, and the blocks that they make.
    rows_per_group = config.threads_across * config.columns_per_thread
    groups = ceil_div(layout.rows, rows_per_group)
    group_size = config.threads_across * tiling.threads_per_row
    if in_warp:
        block_size = min(tiling.block_size, round_up(groups * group_size, WARP))
        blocks = ceil_div(groups * group_size, block_size)
    else:
        block_size = group_size
        blocks = groups

    # Shared memory: a region for each tile, or the reduction buffers and then the staged row.
    warps = block_size // WARP
    tile_rows = 0
    staged_fragments = 0
    if config.storage == "tile":
        tile_rows, region_bytes = _tile(layout, tiling)
        blocks = ceil_div(groups, tile_rows)
        shared_bytes = len(layout.itemsizes) * region_bytes
    else:
        slots = 0 if in_warp else max(warps, parts if config.scope == "cluster" else 0)
        region_bytes = round_up(slots * config.slot_bytes, SHARED_HEADER)
        if layout.operation.selects:
            region_bytes *= SELECTION_BUFFER_FACTOR
        fragment_bytes = config.vectors * len(layout.operation.inputs) * VECTOR_BYTES
        if config.storage == "shared":
            staged_fragments = fragments
        elif config.storage == "partly_shared":
            staged_fragments = min(tiling.staging_bytes // (fragment_bytes * block_size), fragments)
        staged_bytes = min(warp_fragments, staged_fragments * warps) * WARP * fragment_bytes
        shared_bytes = REDUCTION_BUFFERS * region_bytes + staged_bytes

    pdl = tiling.pdl and gpu.has_pdl
    launch = Launch(
        config=config,
        grid=(blocks, parts),
        block_size=block_size,
        shared_bytes=SHARED_HEADER + shared_bytes,
        pdl=pdl,
    )
    check_limits(layout, gpu, tiling.sync, launch, fragments)
    is_causal = layout.operation.fusion.causal
    params = config.example_params._replace(
        kept=FastDivShape.of(layout.kept),
        reduced=FastDivShape.of(layout.reduced),
        valid_length_growths=tuple(each.valid_length_growth for each in layout.kept if is_causal),
        valid_length=layout.valid_length,
        rows=layout.rows,
        length=layout.length,
        parts=parts,
        part_length=part_length,
        fragments=fragments,
        staged_fragments=staged_fragments,
        tile_rows=tile_rows,
        region_bytes=region_bytes,
    )
    scratch_bytes = blocks * parts * config.slot_bytes if config.scope == "grid" else 0
    launches = launches_of(launch, tiling.sync)
    reason = reason_for(layout, launches, params, rows_per_group) + _why_split(layout, gpu, config)
    return Plan(config.kernel, reason, launches, params, scratch_bytes, tiling=tiling, layout=given)


def resident_warps(registers: int) -> int:
    """Return how many warps an SM has the registers for."""
    return SCHEDULERS_PER_SM * (REGISTERS_PER_SM // SCHEDULERS_PER_SM // (WARP * registers))


def resident_blocks(gpu: Gpu, block_size: int, registers: int, shared_bytes: int = 0) -> int:
    """Return how many blocks are sure to be running at once, as a grid-wide sync needs."""
    # Other GPUs run 1024 or 1536 threads on an SM, and the lower number is safe for both.
    threads_per_sm = 2048 if gpu.capability in ((8, 0), (9, 0), (10, 0)) else 1024
    return gpu.sm_count * min(
        threads_per_sm // block_size,
        resident_warps(registers) // (block_size // WARP),
        (gpu.shared_bytes + RESERVED_SHARED_BYTES) // (shared_bytes + RESERVED_SHARED_BYTES),
        MAX_BLOCKS_PER_SM,
    )


def can_stage(layout: Layout, accesses: tuple[Access, ...], vector_size: int) -> bool:
    """Whether the inputs can be staged in shared memory.

    Each must be made of whole, aligned 16-byte vectors. A read-only call is never staged, since it
    does not need its elements a second time.
    """
    return not layout.operation.is_read_only and all(
        accesses[k] == "vector" and layout.itemsizes[k] * vector_size == VECTOR_BYTES
        for k in range(len(layout.operation.inputs))
    )


def with_slabs(layout: Layout) -> Layout:
    """Return the layout with a kept dimension that counts the slabs, even if there is one slab.

    The number of dimensions is compiled into a kernel, so one slab then shares the kernel of many.
    """
    return _with_another_dimension(layout) if len(layout.kept) == 1 else layout


def _with_another_dimension(layout: Layout) -> Layout:
    return layout._replace(kept=(*layout.kept, Dimension(1, (0,) * len(layout.dtypes))))


def _in_order_of_scattered_option(layout: Layout) -> Layout:
    """Return the layout with its kept dimensions in the order of the scattered option's strides.

    Rows that share the option's cache lines get neighbouring numbers, and so run together.
    """
    operand = scattered_option(layout)
    if operand is None:
        return layout
    kept = sorted(layout.kept, key=lambda dimension: abs(dimension.strides[operand]))
    return layout._replace(kept=tuple(kept))


def _with_rank_of_attention(layout: Layout, gpu: Gpu) -> Layout:
    """Return the layout with a batch dimension of 1 added, for a causal call with a mask.

    The extra dimension lets a batch of 1 share the kernel of larger batches. Each dimension costs
    every thread a division, so a call with many rows gets no extra one.
    """
    fusion = layout.operation.fusion
    has_many_rows = layout.rows > table.SOME_ATTENTION_ROWS_PER_SM * gpu.sm_count
    if has_many_rows or not (fusion.causal and fusion.has("where") and len(layout.kept) == 2):
        return layout
    return _with_another_dimension(layout)


def _config(layout: Layout, gpu: Gpu, tiling: Tiling, alignment: Alignment) -> KernelConfig:
    threads_across = max(tiling.threads_across, 1)
    lanes_per_row = tiling.threads_per_row if tiling.scope == "warp" else WARP
    return KernelConfig(
        operation=layout.operation,
        dtypes=layout.dtypes,
        kept_rank=len(layout.kept),
        reduced_rank=len(layout.reduced),
        capability=gpu.capability,
        storage=tiling.storage,
        scope=tiling.scope,
        which_launch="only",
        is_columns=tiling.threads_across > 0 or (tiling.storage == "tile" and layout.is_columns),
        accesses=alignment.accesses,
        vector_size=alignment.vector_size,
        vectors=tiling.vectors,
        head_tail_size=ceil_div(alignment.head_tail_size, lanes_per_row),
        lanes_per_row=lanes_per_row,
        threads_across=threads_across,
        registers=tiling.registers,
    )


def _tile(layout: Layout, tiling: Tiling) -> tuple[int, int]:
    """Return the rows in a tile, and the bytes that one operand's tile takes at any alignment."""
    interleaved = interleaved_rows(layout)
    if not interleaved:
        raise ValueError("a tile needs contiguous operands")
    row_bytes = layout.length * max(layout.itemsizes)
    block_groups = tiling.block_size // tiling.threads_per_row
    rows_per_group = max(round(tiling.staging_bytes / (row_bytes * block_groups)), 1)
    rows = max(rows_per_group * block_groups // interleaved, 1) * interleaved
    return rows, round_up(rows * row_bytes, VECTOR_BYTES) + VECTOR_BYTES


def check_limits(layout: Layout, gpu: Gpu, sync: Sync, launch: Launch, fragments: int) -> None:
    """Raise a ValueError that names the first limit which the launch breaks, if there is one."""
    config = launch.config
    blocks, parts = launch.grid
    threads = launch.block_size
    max_threads = min(MAX_THREADS_PER_BLOCK, WARP * resident_warps(config.registers))
    if threads % WARP or threads > max_threads:
        raise ValueError(f"a block cannot have {threads} threads of {config.registers} registers")
    if blocks >= 2**31:
        raise ValueError("a grid has fewer than 2**31 blocks")
    if launch.shared_bytes > gpu.shared_bytes:
        raise ValueError(f"a block has {gpu.shared_bytes} bytes of shared memory")
    in_registers = config.storage in ("registers", "tile")
    if in_registers and fragments > 1 and layout.operation.goes_over_rows:
        raise ValueError("the row does not fit in the group's registers")
    is_staged = config.storage in ("shared", "partly_shared")
    if is_staged and not can_stage(layout, config.accesses, config.vector_size):
        raise ValueError("shared memory takes whole aligned vectors of floats")
    if config.scope == "cluster" and parts > gpu.max_cluster_size:
        raise ValueError(f"a cluster cannot have {parts} blocks")
    if config.scope == "grid" and sync == "launches" and config.storage != "streamed":
        raise ValueError("nothing stays on the chip between two launches")
    if config.scope == "grid" and sync == "grid":
        most = resident_blocks(gpu, threads, config.registers, launch.shared_bytes)
        if not gpu.has_cooperative_launch:
            raise ValueError("its blocks cannot all run at once")
        if blocks * parts > most:
            raise ValueError(f"a cooperative launch has at most {most} blocks")


def launches_of(launch: Launch, sync: Sync) -> tuple[Launch, ...]:
    """Return a plan's launches. As a rule that is just `launch`.

    If a row's blocks are spread over the grid and do not wait for each other, there are two: the
    first reduces each part, and the second stores the results. An operation that reduces nothing
    needs only the second.
    """
    config = launch.config
    if config.scope != "grid":
        return (launch,)
    if sync == "grid":
        return (launch._replace(pdl=False),)
    first = launch._replace(config=config._replace(which_launch="first"))
    second = launch._replace(config=config._replace(which_launch="second"))
    if config.operation.is_read_only:  # One block is enough to store a row's outputs.
        second = second._replace(grid=(launch.grid[0], 1))
    return (first, second) if config.operation.reduces else (second,)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def shape_in_words(layout: Layout) -> str:
    return f"{counted(layout.rows, 'column' if layout.is_columns else 'row')} of {layout.length}"


def _why_split(layout: Layout, gpu: Gpu, config: KernelConfig) -> str:
    """Return the clause that says why a row is spread over the grid, if it is and rows are few."""
    is_read_only = layout.operation.is_read_only
    per_sm = table.READ_ONLY_ROWS_PER_SM if is_read_only else table.ONLINE_ROWS_PER_SM
    if config.scope != "grid" or layout.is_columns or layout.rows >= per_sm * gpu.sm_count:
        return ""
    no_clusters = ", which has no clusters" if gpu.max_cluster_size == 1 else ""
    return f"; one block for each row would not fill this GPU{no_clusters}"


def reason_for(
    layout: Layout, launches: tuple[Launch, ...], params: Params, side_by_side: int
) -> str:
    """Return the sentence that describes a plan. A group takes `side_by_side` columns at once."""
    config = launches[0].config
    blocks, parts = launches[0].grid
    is_all_staged = params.staged_fragments == params.fragments > 0
    storage = {
        "registers": "stays in the registers of",
        "shared": "stays in the shared memory of",
        "partly_shared": "partly stays in the shared memory of, and partly is streamed through,",
        "streamed": "is streamed through",
        "tile": "arrives in a tile of its neighbours and stays in the registers of",
    }["shared" if is_all_staged else config.storage]
    sync = "at a grid-wide sync" if config.which_launch == "only" else "between launches"
    group = {
        "warp": f"{config.lanes_per_row} of a warp's lanes",
        "block": "one block",
        "cluster": f"a cluster of {parts} blocks",
        "grid": f"{parts} blocks that combine their sums {sync}",
    }[config.scope]
    if side_by_side > 1:
        group += (
            f", {side_by_side} side by side{' in folded vectors' if config.vectors_wrap else ''}"
        )
    if config.fold and params.fold.waves > 1:
        group += f", in {params.fold.waves} waves"
    batch = counted(config.vectors, "element")
    if config.vector_size > 1:
        batch = f"{counted(config.vectors, 'vector')} of {config.vector_size}"
    is_filtered = "threshold" in config.operation.fusion.arrays
    selection = "; a selection first finds each one's threshold" if is_filtered else ""
    return (
        f"{shape_in_words(layout)} {layout.dtypes[0]}; {'it' if layout.rows == 1 else 'each'} "
        f"{storage} {group}; {counted(blocks * parts, 'block')} of {launches[0].block_size} "
        f"threads; a thread takes {batch} at a time{selection}"
    )
