"""The CPU team's `Shortcuts`. A short row is quickest to go over again and again, in vectors."""

from collections.abc import Callable

import numpy as np

from ..._cpu.compiled.intrinsics import add_terms, loader, max_in_any_order, storer
from ..._cpu.compiled.jit import jit
from ..._operations.interface import OptionValues, Real
from ..maths.arrays import MAX_PICK_CANDIDATES, RowData
from ..maths.bisection import Measure, threshold_bisector
from ..maths.team import RowSummary, Selector, int32
from ..table import CPU_MAX_BISECTED_LENGTH, CPU_MAX_RANKING_WORK
from .scratch import scratch_for

Held = tuple[RowData, int]  # The row, and the address of its elements' weights.


def ranker(selector: Selector) -> Callable[[RowData, int], bool]:
    """Return `rank(data, k)`, which copies the row and takes the maximum out of it `k` times."""
    arrays, logit_at = selector.arrays, selector.team.logit_at
    put_logit, put_index = arrays.logits.put, arrays.indices.put
    get_copy, put_copy = arrays.spare_logits.get, arrays.spare_logits.put
    neg_inf, nan = map(selector.math.real, (-np.inf, np.nan))

    def rank(data: RowData, k: int) -> bool:
        if k * data.length > CPU_MAX_RANKING_WORK or data.length > MAX_PICK_CANDIDATES:
            return False
        for i in range(data.length):
            put_copy(data, i, logit_at(data, i, True))
        for position in range(k):
            # One loop for the maximum and one for its first index, since each then vectorises.
            largest, index = neg_inf, int32(data.length)
            for i in range(data.length):
                largest = max_in_any_order(largest, get_copy(data, i), neg_inf)
            for i in range(data.length):
                index = min(index, int32(i if get_copy(data, i) == largest else data.length))
            put_logit(data, position, largest)
            put_index(data, position, index)
            put_copy(data, index, nan)  # Not -inf, which a later pick could equal.
        return True

    return jit(rank)


def thresholder(selector: Selector) -> Callable[[RowData, RowSummary, OptionValues], Real]:
    """Return `find(data, summary, row)`, which bisects for the threshold of top-k and top-p."""
    math, logit_at, weight = selector.math, selector.team.logit_at, selector.weight
    dtype = math.limits.dtype.name
    get_weight, put_weight = loader(dtype), storer(dtype)
    weights_offset = scratch_for(dtype).weights
    needs_weights = selector.fusion.has("top_p")
    zero, one, neg_inf, nan = map(math.real, (0, 1, -np.inf, np.nan))

    def measurer(*, by_weight: bool) -> Measure[Held]:
        def measure(held: Held, pivot: Real) -> tuple[Real, Real, Real]:
            data, weights = held
            # This is -inf, in disguise: LLVM would not vectorise a maximum whose term may be that
            # constant. The lowest logit that reaches the pivot is found as a maximum too, negated.
            skip = pivot + neg_inf
            total, minus_above, below = (zero,), neg_inf, neg_inf
            for i in range(data.length):
                logit, term = logit_at(data, i, True), get_weight(weights, i) if by_weight else one
                reaches = logit >= pivot
                total = add_terms(total, (term if reaches else zero,))
                minus_above = max_in_any_order(minus_above, -logit if reaches else skip, neg_inf)
                below = max_in_any_order(below, skip if reaches else logit, neg_inf)
            return total[0], -minus_above, below

        return jit(measure)

    bisect = threshold_bisector(
        math,
        selector.fusion,
        measure_count=measurer(by_weight=False),
        measure_weight=measurer(by_weight=True),
        any_unfinished=jit(lambda is_unfinished: is_unfinished),
    )

    def find(data: RowData, summary: RowSummary, row: OptionValues) -> Real:
        if data.length > CPU_MAX_BISECTED_LENGTH:
            return nan
        tile, _ = data.source
        weights = tile.scratch + weights_offset
        for i in range(data.length if needs_weights else 0):
            put_weight(weights, i, weight(logit_at(data, i, True), summary.max, row))
        return bisect((data, weights), data.length, True, summary, row)

    return jit(find)
