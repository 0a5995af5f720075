"""The filters' threshold by bisection, for a row that is cheap to go over again and again.

A step takes a *measure* of the row at a pivot: the number or the weight of the logits from the
pivot up, and the nearest logit on either side. So the ends of the range are logits of the row, and
it soon shrinks to one.
"""

from collections.abc import Callable
from typing import Any

from ..._operations.fusion import Fusion
from ..._operations.interface import Function, Math, OptionValues, Real
from .keys import floats_of


def bisecting_cutter(
    math: Math, fusion: Fusion, measurer: Callable[[bool], Function], any_goes_on: Function
) -> Function:
    """Return `cut(held, length, is_valid, state, row)`, the threshold of top-k and then top-p.

    Args:
        measurer: From whether it is by weight, to `measure(held, pivot) -> (total, above, below)`.
        any_goes_on: From whether this row needs another step, to whether one must be taken.
    """
    has_top_k, has_top_p = fusion.has("top_k"), fusion.has("top_p")
    real, lowest, one = math.real, math.lowest, math.real(1)
    pivot_of = floats_of(math).pivot

    def searcher(measure: Function) -> Function:
        def search(held: Any, is_on: bool, low: Real, high: Real, goal: Real) -> Real:
            high, step = high if is_on else low, 0
            while any_goes_on(low < high):
                total, above, below = measure(held, pivot_of(low, high, step))
                if low < high:
                    low, high = (above, high) if total >= goal else (low, max(below, low))
                step += 1
            return low

        return math.jit(search)

    weigh = measurer(True)
    by_count, by_weight = searcher(measurer(False)), searcher(weigh)

    def cut(held: Any, length: int, is_valid: bool, state: Any, row: OptionValues) -> Real:
        threshold, total = lowest, one + state.sum_of_others
        if has_top_k:
            is_on = is_valid & (row.top_k > 0) & (row.top_k < length)
            threshold = by_count(held, is_on, threshold, state.max, real(row.top_k))
        if has_top_k and has_top_p:
            total = weigh(held, threshold)[0]
        if has_top_p:
            is_on = is_valid & (row.top_p < one)
            threshold = by_weight(held, is_on, threshold, state.max, row.top_p * total)
        return threshold

    return math.jit(cut)
