"""The threshold of top-k and top-p by bisection, for a row that is cheap to read again and again.

It needs no team, runs or candidates. The GPU uses it for a row in registers, and the CPU for a row
in its cache.

Each step *measures* the row at a pivot. Besides the count or the weight of the logits that reach
the pivot, that gives the nearest logit on either side of it. So an end of the range always moves to
a logit of the row, and the range soon shrinks to a single one.
"""

from collections.abc import Callable
from typing import TypeVar

from ..._operations.fusion import Fusion
from ..._operations.interface import Math, OptionValues, Real
from ..._operations.softmax import MaxAndOthers
from .floats import floats_of
from .team import RowSummary

Held = TypeVar("Held")  # The row, in whatever form the caller holds it.
# `measure(held, pivot)` returns three numbers: the count or the weight of the logits that reach the
# pivot, the lowest of those logits, and the highest logit that is below the pivot.
Measure = Callable[[Held, Real], tuple[Real, Real, Real]]


def threshold_bisector(
    math: Math,
    fusion: Fusion,
    *,
    measure_count: Measure[Held],
    measure_weight: Measure[Held],
    any_unfinished: Callable[[bool], bool],
) -> Callable[[Held, int, bool, MaxAndOthers | RowSummary, OptionValues], Real]:
    """Return `bisect(held, length, is_valid, summary, row)`: the threshold of top-k, then top-p.

    That is the lowest finite number if neither filter applies, or if `is_valid` is false.

    Args:
        any_unfinished: It is told whether this row needs another step, and returns whether to take
            one. Rows that share a warp must all go on until the last has finished.
    """
    has_top_k, has_top_p = fusion.has("top_k"), fusion.has("top_p")
    real, lowest, one = math.real, math.lowest, math.real(1)
    pivot_of = floats_of(math).pivot

    def searcher(measure: Measure[Held]) -> Callable[[Held, bool, Real, Real, Real], Real]:
        def search(held: Held, applies: bool, low: Real, high: Real, goal: Real) -> Real:
            """Return the highest logit at which the measure reaches `goal`, or else `low`."""
            high, step = high if applies else low, 0
            while any_unfinished(low < high):
                total, above, below = measure(held, pivot_of(low, high, step))
                if low < high:
                    low, high = (above, high) if total >= goal else (low, max(below, low))
                step += 1
            return low

        return math.jit(search)

    search_by_count, search_by_weight = searcher(measure_count), searcher(measure_weight)

    def bisect(
        held: Held,
        length: int,
        is_valid: bool,
        summary: MaxAndOthers | RowSummary,
        row: OptionValues,
    ) -> Real:
        threshold, total = lowest, one + summary.sum_of_others
        if has_top_k:
            applies = is_valid & (row.top_k > 0) & (row.top_k < length)
            threshold = search_by_count(held, applies, threshold, summary.max, real(row.top_k))
        if has_top_k and has_top_p:  # Top-p is a fraction of the weight that top-k has kept.
            total = measure_weight(held, threshold)[0]
        if has_top_p:
            applies = is_valid & (row.top_p < one)
            threshold = search_by_weight(held, applies, threshold, summary.max, row.top_p * total)
        return threshold

    return math.jit(bisect)
