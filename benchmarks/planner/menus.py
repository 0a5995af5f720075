"""Choosing the kernels on the planner's menus, once its estimate has been fitted.

The timed cases are too few to show every gap in a menu, so more are drawn, with estimated times.
"""

import math
import statistics
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import chain, product
from multiprocessing import get_context

import numpy as np

from numba_softmax._plan import menu, table
from numba_softmax._plan.config import WARP
from numba_softmax._plan.costs import TilingCosts
from numba_softmax._plan.estimate import log_times
from numba_softmax._plan.heuristics import plans_of
from numba_softmax._plan.rows import for_long_rows, in_general_kernel, in_warp
from numba_softmax._support.dtypes import FLOATS

from ..drawn import LARGE_BYTES, OPERATIONS, draw
from .timings import layout_of

COLUMN_KERNELS = 63  # And one that merges states.
ROW_KERNELS = 36  # For short rows. The rules take about 21 more.
# Softmax itself is the first call of most programs, so its menus are kept shorter.
FEWER_ROW_KERNELS = {
    "2-byte rows": 26,
    "4-byte rows": 21,
    "8-byte rows": 24,
}
# These can serve any columns, so they stay. Each takes two kernels, unless the call only reads.
STREAMED = [
    f"{fold} grid streamed{ends}" for fold in ("flat", "strips") for ends in ("", " with ends")
]
# So do these, which give every length up to 96 a tile. Very narrow slabs are seldom drawn, but they
# are several times slower without one.
TILES = [f"{each} in a tile" for each in ("1x3", "1x6", "1x12", "2x12", "4x12", "8x12")]
BY_RULE = ""  # The name for a tiling that the rules give, which takes no place on the menu.
LONGEST_ROW = 2048  # No warp holds more.
KINDS = [*product([*OPERATIONS, "logsumexp", "cross_entropy"], FLOATS + FLOATS[2:])]
UNTIMED = 0.02  # Added to an estimate among true times, so that a measured gain counts for more.
LARGE_COUNTS = 2  # A large array counts this many times, since more time is at stake.
UNSERVED = 1.5  # The logarithm of a case's loss if the menu has nothing for it.


def choose_menus(timings):
    drawn = draw(1000, 7000, kinds=KINDS, min_bytes=2**19)
    drawn += draw(1001, 7000, kinds=KINDS, min_bytes=2**19, max_length=LONGEST_ROW)
    drawn += map(_with_round_length, drawn[::4])
    cases = {case: {} for case in drawn} | timings.fitted
    by_kind = {}
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        found = pool.map(partial(_losses, timings.gpu), cases, cases.values(), chunksize=100)
        for case, (kind, losses) in zip(cases, found, strict=True):
            copies = LARGE_COUNTS if case.array_bytes > LARGE_BYTES else 1
            by_kind.setdefault(kind, []).extend([losses] * copies)
    del by_kind[None]  # Rules choose for these.
    return {kind: _best_menu(kind, by_kind[kind]) for kind in sorted(by_kind)}


def _with_round_length(case):
    """Real lengths are powers of two far more often than drawn ones are."""
    outer, length, *inner = case.shape
    return case._replace(shape=(outer, 1 << length.bit_length() - 1, *inner))


def _losses(gpu, case, times):
    """Return a case's kind and, for each kernel, the logarithm of its time over the best."""
    costs = TilingCosts(layout_of(case, gpu), gpu)
    layout = costs.layout
    if layout.is_columns:
        named = [*chain(menu.in_tiles(costs), menu.for_columns(costs))]
    elif layout.length > LONGEST_ROW or in_general_kernel(costs):
        return None, {}
    else:
        named = [*menu.for_rows(costs)]
        if layout.length > table.MAX_LENGTH_ONLY_IN_WARPS:
            by_rule = filter(None, [in_warp(costs, WARP), for_long_rows(costs)])
            named += product([BY_RULE], by_rule)
    plans = plans_of(layout, gpu, (tiling for _, tiling in named))
    logs = dict(zip((plan.tiling for plan in plans), log_times(plans, gpu), strict=True))
    if timed := sorted(
        logs.keys() & times.keys(), key=lambda tiling: (times[tiling], logs[tiling])
    ):
        offset = statistics.median(math.log(times[each]) - logs[each] for each in timed[:8])
        logs = {t: math.log(times[t]) if t in times else logs[t] + offset + UNTIMED for t in logs}
    best, losses = min(logs.values()), {}
    for name, tiling in named:
        losses[name] = min(losses.get(name, UNSERVED), logs.get(tiling, math.inf) - best)
    return menu.kind_of(costs, layout.is_columns), losses


def _best_menu(kind, cases):
    """Drop the kernel that saves the least time until the rest fit the menu, then try swaps."""
    names = np.array(sorted({BY_RULE, *chain(*cases)}))
    losses = np.array([[case.get(name, UNSERVED) for name in names] for case in cases])
    losses += 4 * losses**2  # One bad case is worse than many slightly slow ones.
    sizes = np.array([1 + ("grid streamed" in name and "read" not in kind) for name in names])
    sizes[names == BY_RULE] = 0
    room = COLUMN_KERNELS if "columns" in kind else FEWER_ROW_KERNELS.get(kind, ROW_KERNELS)
    fixed = [BY_RULE, *STREAMED, *(TILES if "columns" in kind else ())]
    stay = set(np.flatnonzero(np.isin(names, fixed)))

    def best_without(kernel):
        return losses[:, sorted(chosen - {kernel})].min(axis=1)

    chosen = set(range(len(names)))
    while sizes[[*chosen]].sum() > room:
        chosen.remove(min(sorted(chosen - stay), key=lambda kernel: best_without(kernel).sum()))
    for _ in range(3):
        for kernel in sorted(chosen - stay):
            totals = np.minimum(best_without(kernel)[:, None], losses).sum(axis=0)
            chosen = chosen - {kernel} | {totals.argmin()}
    return [str(name) for name in names[sorted(chosen)] if name != BY_RULE]
