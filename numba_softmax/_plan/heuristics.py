"""The rules that pick a tiling, with the numbers of `table.py`.

They keep a row as near to its threads as it fits: in a warp's registers, then a block's, then a
cluster's registers or shared memory. Only a row that fits nowhere is read twice. The rules
for each level are in `rows.py` and `off_chip.py`, and for columns in `columns.py` and
`fold_choices.py`.
"""

from .._problem.layout import Layout
from .._support.integers import ceil_div, round_up
from . import table
from .build import MAX_THREADS_PER_BLOCK, REGISTERS_PER_SM, Gpu, Plan, Tiling, build
from .by_length import by_length
from .columns import for_columns
from .config import WARP
from .costs import TilingCosts
from .folds import fold_plan
from .off_chip import in_two_launches, off_chip, online, over_grid
from .rows import in_cluster, in_general_kernel, in_tile, in_warp, on_chip
from .selection import for_selection, selection_plan

# The documented limits of a forced kernel.
MAX_WARP_LENGTH = 1024
MAX_BLOCK_REGISTERS = 32768  # The registers of a block that may hold the row.


def choose(layout: Layout, gpu: Gpu, kernel: str | None) -> Tiling:
    """Return the best tiling, or the best for `kernel`."""
    costs = TilingCosts(layout, gpu)
    if layout.operation.selects:
        return for_selection(costs, kernel)
    if layout.length == 0:
        return costs.in_warps(1, 1, table.WARP_BLOCK_SIZE)
    if kernel is not None:
        return _forced(costs, kernel)
    if not layout.operation.goes_over_rows:  # A thread for each row is enough.
        return costs.in_warps(1, 1, table.WARP_BLOCK_SIZE)
    if layout.operation.fusion.batch_invariant:
        tiling = by_length(costs)
    else:
        tiling = in_general_kernel(costs) or _fastest(costs)
    if tiling.parts > 1 and not (layout.operation.reduces or tiling.fold):
        # With nothing to reduce, the blocks need no sync. The plan keeps only the second launch.
        return in_two_launches(costs)
    return tiling


def plan_of(layout: Layout, gpu: Gpu, tiling: Tiling) -> Plan:
    """Return the plan for a tiling, or raise a ValueError that names the limit it breaks."""
    if tiling.storage == "summaries":
        return selection_plan(layout, gpu, tiling)
    return (fold_plan if tiling.fold else build)(layout, gpu, tiling)


def _fastest(costs: TilingCosts) -> Tiling:
    if costs.layout.is_columns:
        return in_tile(costs) or for_columns(costs)
    return in_tile(costs) or in_warp(costs) or on_chip(costs) or off_chip(costs)


def _forced(costs: TilingCosts, kernel: str) -> Tiling:
    gpu = costs.gpu
    if kernel == "strided":
        return for_columns(costs)
    if kernel == "online":
        return online(costs)
    if kernel == "cooperative":
        return over_grid(costs)
    if kernel == "cluster":
        if gpu.max_cluster_size == 1:
            capability = "{}.{}".format(*gpu.capability)
            raise ValueError(f"clusters need compute capability 9.0; this GPU has {capability}")
        tiling = in_cluster(costs, min_size=2)
        return tiling or online(costs)._replace(parts=gpu.max_cluster_size)

    most = MAX_WARP_LENGTH if kernel == "warp" else MAX_BLOCK_REGISTERS // costs.element_registers
    if costs.layout.length > most:
        raise ValueError(f"a {kernel} holds at most {most} elements of these types")
    if kernel == "block":
        vectors = max(
            costs.fragment_vectors(), ceil_div(costs.part_vectors(), MAX_THREADS_PER_BLOCK)
        )
        registers = REGISTERS_PER_SM // MAX_THREADS_PER_BLOCK
        return costs.in_registers(vectors)._replace(registers=registers)
    tiled = None if costs.layout.is_columns else in_tile(costs)
    vectors = round_up(ceil_div(costs.part_vectors(in_warp=True), WARP), table.FORCED_WARP_VECTORS)
    return tiled or in_warp(costs) or costs.in_warps(WARP, vectors, table.WARP_BLOCK_SIZE)
