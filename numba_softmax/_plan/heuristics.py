"""Choosing a tiling, in one of two ways. `candidates` decides which applies.

The rules in `rows.py` choose for long rows, for calls with few rows, for batch-invariant calls, and
for most calls of attention, which are those with `scale` or `causal`.

In other calls, short rows and columns have many sensible tilings, which `menu.py` lists. Each is
built into a plan, and the plan that `estimate.py` expects to be quickest is taken.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import cast

from .._problem.layout import Layout
from .._support.integers import ceil_div, round_up
from . import menu, table
from .alignment import interleaved_rows
from .build import MAX_THREADS_PER_BLOCK, REGISTERS_PER_SM, Gpu, Plan, Tiling, build
from .config import WARP
from .costs import TilingCosts
from .estimate import log_times
from .rows import (
    by_length,
    for_long_rows,
    in_cluster,
    in_general_kernel,
    in_two_launches,
    in_warp,
    online,
    over_grid,
)
from .strided import fold_plan

# The documented limits of a forced kernel.
MAX_WARP_LENGTH = 1024
MAX_BLOCK_REGISTERS = 32768  # The most registers, over all of a block's threads, that hold a row.


def choose(layout: Layout, gpu: Gpu, kernel: str | None) -> Tiling:
    """Return the best tiling, or the best for `kernel`."""
    tilings = candidates(layout, gpu, kernel)
    if len(tilings) == 1 and not tilings[0].threads_across:
        return tilings[0]
    plans = plans_of(layout, gpu, tilings)
    if not plans and (kernel == "strided" or (layout.is_columns and not kernel)):
        plans = off_the_menu(layout, gpu)
    if not plans:
        raise ValueError("it has too many blocks, or states too large for shared memory")
    return cast(Tiling, plans[log_times(plans, gpu).argmin()].tiling)


def off_the_menu(layout: Layout, gpu: Gpu) -> list[Plan]:
    """Return the plans of all the tilings for columns, whether or not they are on the menu.

    This is for columns that no kernel on the menu can serve. They are both very many and very long,
    or have a very large state.
    """
    return plans_of(layout, gpu, (each for _, each in menu.for_columns(TilingCosts(layout, gpu))))


def candidates(layout: Layout, gpu: Gpu, kernel: str | None = None) -> list[Tiling]:
    """Return the one tiling that the rules give, or several for the estimate to choose among."""
    costs, operation = TilingCosts(layout, gpu), layout.operation
    if layout.length == 0 or not (kernel or operation.goes_over_rows):
        return [costs.in_warps(1, 1, table.WARP_BLOCK_SIZE)]  # A thread for each row is enough.
    if kernel == "strided":
        return _as_columns(costs)
    if kernel == "warp" and layout.length <= MAX_WARP_LENGTH and not layout.is_columns:
        return _in_warps(costs) or [_forced(costs, kernel)]
    if kernel:
        return [_forced(costs, kernel)]
    # These two rules come before the estimate, if they apply.
    ruled = by_length(costs) if operation.fusion.batch_invariant else in_general_kernel(costs)
    if layout.is_columns and not ruled:
        tiles = menu.in_tiles(costs, menu.menu_for(costs, as_columns=True))
        return [*(tiling for _, tiling in tiles), *_as_columns(costs)]
    in_warps = [] if ruled else _in_warps(costs)
    if in_warps and layout.length <= table.MAX_LENGTH_ONLY_IN_WARPS:
        return in_warps
    ruled = ruled or for_long_rows(costs)
    if ruled.parts > 1 and not operation.reduces:
        # A row's blocks then need no sync, and the plan keeps only the second of the two launches.
        ruled = in_two_launches(costs)
    return [*in_warps, ruled]


def plan_of(layout: Layout, gpu: Gpu, tiling: Tiling) -> Plan:
    """Return the plan for a tiling, or raise a ValueError that names the limit it breaks."""
    return (fold_plan if tiling.fold else build)(layout, gpu, tiling)


def plans_of(
    layout: Layout,
    gpu: Gpu,
    tilings: Iterable[Tiling],
    plan_of: Callable[[Layout, Gpu, Tiling], Plan] = plan_of,
) -> list[Plan]:
    """Return the tilings' plans, without duplicates and without any that break a GPU's limit."""
    plans: dict[object, Plan] = {}
    for tiling in dict.fromkeys(tilings):
        with suppress(ValueError):
            plan = plan_of(layout, gpu, tiling)
            plans.setdefault((plan.launches, plan.params), plan)
    return list(plans.values())


def _in_warps(costs: TilingCosts) -> list[Tiling]:
    """Return the menu's tilings for rows in a warp, and others where the menu may not suit."""
    tilings = [tiling for _, tiling in menu.for_rows(costs, menu.menu_for(costs, as_columns=False))]
    if not (costs.has_whole_vectors or interleaved_rows(costs.layout)):
        tilings += filter(None, [in_warp(costs)])  # The menu was chosen for contiguous rows.
    elif costs.layout.length > table.MAX_LENGTH_ONLY_IN_WARPS:
        tilings += filter(None, [in_warp(costs, WARP)])  # Its kernel also serves few rows.
    elif not tilings:  # The menu has no vectors of this size, as for integers that are widened.
        tilings = [tiling for _, tiling in menu.for_rows(costs)]
    return tilings


def _as_columns(costs: TilingCosts) -> list[Tiling]:
    return [tiling for _, tiling in menu.for_columns(costs, menu.menu_for(costs, as_columns=True))]


def _forced(costs: TilingCosts, kernel: str) -> Tiling:
    """Return the tiling for the kernel that the caller named, or raise a ValueError."""
    gpu = costs.gpu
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
    vectors = round_up(ceil_div(costs.part_vectors(in_warp=True), WARP), table.FORCED_WARP_VECTORS)
    return in_warp(costs) or costs.in_warps(WARP, vectors, table.WARP_BLOCK_SIZE)
