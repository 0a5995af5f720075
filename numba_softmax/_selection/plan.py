"""The plans for filters, sampling and top-k. `_selection/gpu/selection.py` has the picture."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count, product

from .._plan.alignment import align_by_address, align_by_index
from .._plan.build import Gpu, Launch, Plan, Sync, Tiling, build, check_limits, counted
from .._plan.config import SHARED_HEADER, WARP, FastDivShape, KernelConfig
from .._plan.costs import TilingCosts
from .._plan.heuristics import plans_of
from .._plan.table import WARP_BLOCK_SIZE
from .._problem.layout import Layout
from .._problem.request import KERNELS
from .._support.dtypes import SIZES
from .._support.integers import ceil_div, round_up
from . import table
from .maths.arrays import RUN, array_bytes, bins_for, run_length_for

MAX_STATE_NUMBERS = 6  # The most numbers in a state that the block all-reduces.


def for_selection(costs: TilingCosts, kernel: str | None) -> Tiling:
    """Return a selection's tiling. A row that `kernel` cannot keep in registers is summarised."""
    layout = costs.layout
    if kernel in ("strided", "cooperative"):
        raise ValueError("a selection runs in a warp, a block or a cluster, or online")
    if kernel == "warp" and layout.length > WARP * table.SAMPLER_ELEMENTS:
        raise ValueError(f"a warp selects from at most {WARP * table.SAMPLER_ELEMENTS} elements")
    if kernel == "cluster" and costs.gpu.max_cluster_size == 1:
        raise ValueError("clusters need compute capability 9.0")
    if _is_short(layout) and kernel in (None, "warp"):
        return _in_warp(costs)
    if kernel in (None, "block", "cluster") and (tiling := _in_registers(costs, kernel)):
        blocks_per_sm = layout.rows * tiling.parts / costs.gpu.sm_count
        is_quicker = tiling.parts == 1 or blocks_per_sm <= table.MAX_SAMPLER_BLOCKS_PER_SM
        if kernel or (is_quicker and _may_have_top_p_alone(layout)):
            return tiling

    # With few rows, a large block shortens each pass. Batch invariance needs one size for all.
    is_invariant = layout.operation.fusion.batch_invariant
    rows_per_sm = 1 if is_invariant else layout.rows / costs.gpu.sm_count
    most = next(size for rows, size in table.SELECTION_BLOCK_SIZES if rows_per_sm <= rows)
    needed = round_up(ceil_div(max(layout.length, 1), table.SELECTION_ELEMENTS), WARP)
    return _summarised(min(most, needed), in_one_launch=needed <= most)


def plan_of(layout: Layout, gpu: Gpu, tiling: Tiling) -> Plan:
    """Return the plan for a tiling, or raise a ValueError that names the limit it breaks."""
    if tiling.storage == "summaries":
        return selection_plan(layout, gpu, tiling)
    return build(layout, gpu, tiling)  # The row is in registers, as in the core's kernels.


def alternatives(layout: Layout, gpu: Gpu) -> list[Plan]:
    costs, tilings = TilingCosts(layout, gpu), []
    for kernel in (None, *KERNELS):
        with suppress(ValueError):
            tilings.append(for_selection(costs, kernel))
    return plans_of(layout, gpu, [*tilings, *_other_tilings(costs)], plan_of)


def _other_tilings(costs: TilingCosts) -> Iterator[Tiling]:
    for block_size, in_one_launch in product((64, 128, 256, 512, 1024), (False, True)):
        yield _summarised(block_size, in_one_launch=in_one_launch)
    for lanes in (1, 2, 4, 8, 16, 32) * _is_short(costs.layout):
        is_used = lanes == 1 or lanes * costs.vector_size < 2 * costs.layout.length
        if is_used and _elements(costs, lanes) <= 2 * table.SAMPLER_ELEMENTS:
            yield _in_lanes(costs, lanes)


def _is_short(layout: Layout) -> bool:
    return 0 < layout.length <= WARP * table.SAMPLER_ELEMENTS


def _may_have_top_p_alone(layout: Layout) -> bool:
    """Whether top-p may run with no top-k before it, in a call that is not batch-invariant.

    Top-p alone may keep thousands of elements, which one block would be slow to find. A
    batch-invariant call takes the same kernel whatever its filters are.
    """
    fusion = layout.operation.fusion
    return fusion.has("top_p") and not ("top_k" in fusion.scalars or fusion.batch_invariant)


def _summarised(block_size: int, *, in_one_launch: bool) -> Tiling:
    sync: Sync = "none" if in_one_launch else "launches"
    return Tiling("summaries", block_size, 0, sync=sync, block_size=0)


def _in_warp(costs: TilingCosts) -> Tiling:
    """Return the tiling of a short row's selection within a warp.

    Each pass over the row ends in shuffles, so many rows get few lanes each. Few rows each get a
    whole warp.
    """
    layout = costs.layout
    rows_per_sm = layout.rows / costs.gpu.sm_count
    if layout.operation.fusion.batch_invariant:
        rows_per_sm = table.INVARIANT_ROWS_PER_SM
    most = table.SAMPLER_ELEMENTS // costs.element_registers
    if layout.operation.picks:
        most = table.ROUTER_BYTES // max(costs.itemsize, 2)  # Each key takes a register.
    lanes = WARP
    while lanes > 1 and _elements(costs, lanes // 2) <= most:
        is_half_idle = lanes * costs.vector_size >= 2 * layout.length
        if not (is_half_idle or rows_per_sm * lanes > table.SHORT_SELECTION_THREADS_PER_SM):
            break
        lanes //= 2
    return _in_lanes(costs, lanes)


def _elements(costs: TilingCosts, lanes: int) -> int:
    """Return the elements that each lane holds: a power of two, so that lengths share kernels."""
    needed = max(ceil_div(costs.layout.length, lanes), costs.vector_size)
    return 1 << (needed - 1).bit_length()


def _in_lanes(costs: TilingCosts, lanes: int) -> Tiling:
    vectors = _elements(costs, lanes) // costs.vector_size
    tiling = costs.in_warps(lanes, vectors, WARP_BLOCK_SIZE)
    if costs.layout.operation.picks:
        return tiling
    # The sampler keeps each logit's weight too.
    return tiling._replace(registers=costs.registers(2 * vectors))


def _in_registers(costs: TilingCosts, kernel: str | None) -> Tiling | None:
    """Return the sampler in the smallest cluster whose blocks hold the row, or in one block."""
    if costs.layout.operation.picks or not costs.layout.length:
        return None
    vectors = table.SAMPLER_ELEMENTS // (costs.vector_size * costs.element_registers)
    sizes = {"block": [1], "cluster": costs.cluster_sizes[1:]}.get(
        kernel or "", costs.cluster_sizes
    )
    for parts in sizes:
        if costs.threads(vectors, parts) <= table.MAX_SAMPLER_BLOCK_SIZE:
            tiling = costs.in_registers(vectors, parts=parts)
            return tiling._replace(registers=table.SAMPLER_REGISTERS)
    return None


def selection_plan(layout: Layout, gpu: Gpu, tiling: Tiling) -> Plan:
    """As `build`, for a tiling whose storage is "summaries". A run is a part of its row."""
    config = _config(layout, gpu, tiling)
    itemsize = SIZES[layout.acc_dtype]
    block_size = tiling.threads_per_row
    region_bytes = round_up(block_size // WARP * MAX_STATE_NUMBERS * 8, SHARED_HEADER)

    bins = bins_for(layout.length) if layout.operation.fusion.among("k", "top_k", "top_p") else 0
    for run_length in count(run_length_for(layout.length), RUN):  # Longer runs take less memory.
        runs = ceil_div(layout.length, run_length)
        of_arrays = array_bytes(runs, bins, itemsize, picks=layout.operation.picks)
        if (shared_bytes := SHARED_HEADER + region_bytes + of_arrays) <= gpu.shared_bytes:
            break

    pdl = tiling.pdl and gpu.has_pdl
    select = Launch(config, (layout.rows, 1), block_size, shared_bytes, pdl)
    check_limits(layout, gpu, tiling.sync, select, 1)
    launches: tuple[Launch, ...] = (select,)
    reader = "its block"
    if tiling.sync == "launches" and runs:
        threads = runs * config.lanes_per_row
        size = min(table.SUMMARIES_BLOCK_SIZE, round_up(threads, WARP))
        first = config._replace(which_launch="first")
        # The second launch loads no vectors.
        second = config._replace(which_launch="second", head_tail_size=0)
        summarise = Launch(first, (layout.rows, ceil_div(threads, size)), size, 0, pdl)
        launches = summarise, select._replace(config=second)
        reader = f"{summarise.grid[1]} blocks"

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
    scratch_bytes = layout.rows * runs * config.slot_bytes * (len(launches) - 1)
    return Plan("selection", reason, launches, params, scratch_bytes, tiling, layout)


def _config(layout: Layout, gpu: Gpu, tiling: Tiling) -> KernelConfig:
    is_invariant = layout.operation.fusion.batch_invariant
    alignment = align_by_index(layout) if is_invariant else align_by_address(layout, False)
    lanes = table.RUN_LANES[alignment.vector_size > 1 and layout.acc_dtype == "float32"]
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
