"""The plans for filters, draws and `softmax_top_k`. A row goes to one of three kernels:

| Row | Kernel |
|---|---|
| short, for `softmax_top_k` | `gpu/router.py`, in the registers of a few lanes |
| short, for a filter or a draw | `gpu/sampler.py`, in the registers of a few lanes |
| longer, with top-p alone | `gpu/sampler.py`, if a block holds it, or a cluster and rows are few |
| any other | `gpu/selection.py`, which keeps only *summaries* of the row's runs |

The first two kernels lay their threads over a row as the core's kernels do, so the core's `build`
makes their plans. `summaries_plan` makes those of the third.
"""

from collections.abc import Iterator
from functools import partial
from itertools import count, product

from .._plan.alignment import align_by_address, align_by_index
from .._plan.alternatives import best_of_each_kernel
from .._plan.build import Gpu, Launch, Plan, Sync, Tiling, build, check_limits, counted
from .._plan.config import SHARED_HEADER, WARP, FastDivShape, KernelConfig
from .._plan.costs import TilingCosts
from .._plan.heuristics import plans_of
from .._plan.table import WARP_BLOCK_SIZE
from .._problem.layout import Layout
from .._support.dtypes import SIZES
from .._support.integers import ceil_div, round_up
from . import table
from .maths.arrays import RUN, array_bytes, bins_for, run_length_for

# A slot of the team's reduction buffer must hold its largest tuple: the six numbers of a `Sifted`.
SLOT_BYTES = 6 * SIZES["float64"]


def for_selection(costs: TilingCosts, kernel: str | None) -> Tiling:
    """Return the best tiling for `kernel`, which is a name that the user has forced, or None.

    A row that this kernel cannot keep in registers is summarised, and so is any row for "online".
    """
    layout = costs.layout
    if kernel in ("strided", "cooperative"):
        raise ValueError("a selection runs in a warp, a block or a cluster, or online")
    if kernel == "warp" and layout.length > WARP * table.SAMPLER_ELEMENTS:
        raise ValueError(f"a warp selects from at most {WARP * table.SAMPLER_ELEMENTS} elements")
    if kernel == "cluster" and costs.gpu.max_cluster_size == 1:
        raise ValueError("clusters need compute capability 9.0")
    if _is_short(layout) and kernel in (None, "warp"):
        return _short_row_tiling(costs)
    if kernel in (None, "block", "cluster") and (tiling := _block_or_cluster_tiling(costs, kernel)):
        blocks_per_sm = layout.rows * tiling.parts / costs.gpu.sm_count
        is_quicker = tiling.parts == 1 or blocks_per_sm <= table.MAX_SAMPLER_BLOCKS_PER_SM
        if kernel or (is_quicker and _may_have_top_p_alone(layout)):
            return tiling

    # With few rows, a large block shortens each pass. But the block's size sets the order of the
    # sums, so a batch-invariant call must not let it depend on the number of rows.
    is_invariant = layout.operation.fusion.batch_invariant
    rows_per_sm = 1 if is_invariant else layout.rows / costs.gpu.sm_count
    max_threads = next(size for rows, size in table.SELECTION_BLOCK_SIZES if rows_per_sm <= rows)
    needed = round_up(ceil_div(max(layout.length, 1), table.SELECTION_ELEMENTS), WARP)
    return _summaries_tiling(min(max_threads, needed), in_one_launch=needed <= max_threads)


def plan_of(layout: Layout, gpu: Gpu, tiling: Tiling) -> Plan:
    """Return the plan for a tiling, or raise a ValueError that names the limit it breaks."""
    if tiling.storage == "summaries":
        return summaries_plan(layout, gpu, tiling)
    return build(layout, gpu, tiling)  # The row is in registers, as in the core's kernels.


def alternatives(layout: Layout, gpu: Gpu) -> list[Plan]:
    """Return the best plan for each kernel name, and plans with other numbers of threads."""
    costs = TilingCosts(layout, gpu)
    tilings = best_of_each_kernel(partial(for_selection, costs))
    return plans_of(layout, gpu, [*tilings, *_other_tilings(costs)], plan_of)


def _other_tilings(costs: TilingCosts) -> Iterator[Tiling]:
    for block_size, in_one_launch in product((64, 128, 256, 512, 1024), (False, True)):
        yield _summaries_tiling(block_size, in_one_launch=in_one_launch)
    if not _is_short(costs.layout):
        return
    for lanes in (1, 2, 4, 8, 16, 32):
        is_mostly_busy = lanes == 1 or lanes * costs.vector_size < 2 * costs.layout.length
        if is_mostly_busy and _elements_per_lane(costs, lanes) <= 2 * table.SAMPLER_ELEMENTS:
            yield _lanes_tiling(costs, lanes)


def _is_short(layout: Layout) -> bool:
    return 0 < layout.length <= WARP * table.SAMPLER_ELEMENTS


def _may_have_top_p_alone(layout: Layout) -> bool:
    """Whether top-p may run with no top-k before it, in a call that is not batch-invariant.

    Top-p alone may keep thousands of elements, which one block would be slow to find from the
    summaries. A `top_k` that is an array does not rule that out, since it may be 0 for some rows.
    A batch-invariant call must take the same kernel whatever its filters are.
    """
    fusion = layout.operation.fusion
    return fusion.has("top_p") and not ("top_k" in fusion.scalars or fusion.batch_invariant)


def _summaries_tiling(block_size: int, *, in_one_launch: bool) -> Tiling:
    sync: Sync = "none" if in_one_launch else "launches"
    return Tiling(
        storage="summaries", threads_per_row=block_size, vectors=0, sync=sync, block_size=0
    )


def _short_row_tiling(costs: TilingCosts) -> Tiling:
    """Return the tiling that gives a short row the best number of a warp's lanes.

    Each pass over the row ends in shuffles, and fewer lanes need fewer of those. So starting from a
    whole warp, it halves the lanes while each can still hold its elements, as long as either half
    of them would be idle or the rows are enough to fill the GPU.
    """
    layout = costs.layout
    rows_per_sm = layout.rows / costs.gpu.sm_count
    if layout.operation.fusion.batch_invariant:
        rows_per_sm = table.INVARIANT_ROWS_PER_SM
    max_elements = table.SAMPLER_ELEMENTS // costs.element_registers
    if layout.operation.picks:
        # Every key takes a register, so a lane holds no more 8-bit logits than 16-bit ones.
        max_elements = table.ROUTER_BYTES // max(costs.itemsize, 2)
    lanes = WARP
    while lanes > 1 and _elements_per_lane(costs, lanes // 2) <= max_elements:
        is_half_idle = lanes * costs.vector_size >= 2 * layout.length
        if not (is_half_idle or rows_per_sm * lanes > table.SHORT_SELECTION_THREADS_PER_SM):
            break
        lanes //= 2
    return _lanes_tiling(costs, lanes)


def _elements_per_lane(costs: TilingCosts, lanes: int) -> int:
    """Return the elements that each lane holds: a power of two, so that lengths share kernels."""
    needed = max(ceil_div(costs.layout.length, lanes), costs.vector_size)
    return 1 << (needed - 1).bit_length()


def _lanes_tiling(costs: TilingCosts, lanes: int) -> Tiling:
    vectors = _elements_per_lane(costs, lanes) // costs.vector_size
    tiling = costs.in_warps(lanes, vectors, WARP_BLOCK_SIZE)
    if costs.layout.operation.picks:
        return tiling
    # The sampler keeps each logit's weight too, and so needs registers for twice as much.
    return tiling._replace(registers=costs.registers(2 * vectors))


def _block_or_cluster_tiling(costs: TilingCosts, kernel: str | None) -> Tiling | None:
    """Return the sampler's tiling with the fewest blocks that hold the row, or None if none do."""
    if costs.layout.operation.picks or not costs.layout.length:
        return None
    vectors = table.SAMPLER_ELEMENTS // (costs.vector_size * costs.element_registers)
    if kernel == "block":
        cluster_sizes = [1]
    elif kernel == "cluster":
        cluster_sizes = costs.gpu.cluster_sizes()[1:]  # The first size is 1.
    else:
        cluster_sizes = costs.gpu.cluster_sizes()
    for parts in cluster_sizes:
        if costs.threads(vectors, parts) <= table.MAX_SAMPLER_BLOCK_SIZE:
            tiling = costs.in_registers(vectors, parts=parts)
            return tiling._replace(registers=table.SAMPLER_REGISTERS)
    return None


def summaries_plan(layout: Layout, gpu: Gpu, tiling: Tiling) -> Plan:
    """Return the plan for a tiling whose storage is "summaries". `gpu/selection.py` has a picture.

    In `Params`, a run is a part of its row.
    """
    config = _summaries_config(layout, gpu, tiling)
    itemsize = SIZES[layout.acc_dtype]
    block_size = tiling.threads_per_row
    region_bytes = round_up(block_size // WARP * SLOT_BYTES, SHARED_HEADER)

    finds_boundary = layout.operation.fusion.among("k", "top_k", "top_p")
    bins = bins_for(layout.length) if finds_boundary else 0
    # Take the shortest runs whose summaries fit in shared memory.
    for run_length in count(run_length_for(layout.length), RUN):
        runs = ceil_div(layout.length, run_length)
        of_arrays = array_bytes(runs, bins, itemsize, picks=layout.operation.picks)
        if (shared_bytes := SHARED_HEADER + region_bytes + of_arrays) <= gpu.shared_bytes:
            break

    pdl = tiling.pdl and gpu.has_pdl
    select = Launch(
        config=config,
        grid=(layout.rows, 1),
        block_size=block_size,
        shared_bytes=shared_bytes,
        pdl=pdl,
    )
    check_limits(layout, gpu, tiling.sync, select, 1)
    launches: tuple[Launch, ...] = (select,)
    reader, scratch_bytes = "its block", 0
    if tiling.sync == "launches" and runs:
        threads = runs * config.lanes_per_row
        summaries_block_size = min(table.SUMMARIES_BLOCK_SIZE, round_up(threads, WARP))
        blocks_per_row = ceil_div(threads, summaries_block_size)
        summarise = Launch(
            config=config._replace(which_launch="first"),
            grid=(layout.rows, blocks_per_row),
            block_size=summaries_block_size,
            shared_bytes=0,
            pdl=pdl,
        )
        # The second launch loads single elements, so a row's unaligned ends need no special code.
        second = config._replace(which_launch="second", head_tail_size=0)
        launches = summarise, select._replace(config=second)
        reader, scratch_bytes = f"{blocks_per_row} blocks", layout.rows * runs * config.slot_bytes

    is_causal = layout.operation.fusion.causal
    params = config.example_params._replace(
        kept=FastDivShape.of(layout.kept),
        reduced=FastDivShape.of(layout.reduced),
        valid_length_growths=tuple(each.valid_length_growth for each in layout.kept if is_causal),
        valid_length=layout.valid_length,
        rows=layout.rows,
        length=layout.length,
        parts=runs,
        part_length=run_length,
        fragments=run_length // RUN,
        bins=bins,
        region_bytes=region_bytes,
    )
    reason = (
        f"{counted(layout.rows, 'row')} of {layout.length} {layout.dtypes[0]}; "
        f"{'it' if layout.rows == 1 else 'each'} is read once by {reader}, "
        f"in {counted(runs, 'run')} of {run_length}; a block of {block_size} threads then reads "
        "again those that matter"
    )
    return Plan(
        kernel="selection",
        reason=reason,
        launches=launches,
        params=params,
        scratch_bytes=scratch_bytes,
        tiling=tiling,
        layout=layout,
    )


def _summaries_config(layout: Layout, gpu: Gpu, tiling: Tiling) -> KernelConfig:
    """Return the config of a single launch. Its lanes and vectors are those that read one run."""
    is_invariant = layout.operation.fusion.batch_invariant
    alignment = align_by_index(layout) if is_invariant else align_by_address(layout, False)
    has_float32_vectors = alignment.vector_size > 1 and layout.acc_dtype == "float32"
    lanes = table.RUN_LANES_WITH_VECTORS if has_float32_vectors else table.RUN_LANES
    return KernelConfig(
        operation=layout.operation,
        dtypes=layout.dtypes,
        kept_rank=len(layout.kept),
        reduced_rank=len(layout.reduced),
        capability=gpu.capability,
        storage="summaries",
        scope="warp",
        which_launch="only",
        is_columns=False,
        accesses=alignment.accesses,
        vector_size=alignment.vector_size,
        vectors=RUN // (lanes * alignment.vector_size),
        head_tail_size=ceil_div(alignment.head_tail_size, lanes),
        lanes_per_row=lanes,
        threads_across=1,
        registers=tiling.registers,
    )
