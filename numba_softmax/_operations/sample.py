"""Drawing an index from the softmax of the logits that the filters keep.

The index is the first whose running probability exceeds `row.uniform`. It is searched for as a
threshold is: each round weighs the elements before three pivots, and keeps a quarter of the range.
"""

from typing import NamedTuple

import numpy as np

from .fusion import Fusion
from .interface import Element, Function, Math, OptionValues, Real, RowOp, RowStats
from .log_prob import log_prob
from .logits import prepare_logit, temperature_divider, tempered_exp
from .search import MAX_LENGTH, Numbers, RowData, Sweeper, Window, int32, int64, searching
from .thresholds import (
    extremes_finder,
    gap_threshold,
    kept_summer,
    settings_checker,
    temperature_checker,
    threshold_finder,
    weigher,
)


class Draw(NamedTuple):
    drawn: int  # The index, or -1.
    log_prob: Real


class IndexRange(NamedTuple):
    """It holds the index that will be drawn."""

    begin: int
    end: int
    kept: int  # How many of its elements can be drawn; at least 1.
    goal: Real  # The weight that a running sum from `begin` has to exceed.


def sample(math: Math, fusion: Fusion) -> RowOp:
    return searching(
        math,
        lambda sweeper: _search(math, fusion, sweeper),
        row_outputs={
            "out": math.jit(lambda draw, target, row: draw.drawn),
            "log_prob": math.jit(lambda draw, target, row: draw.log_prob),
        },
        prepare=prepare_logit(math, fusion),
    )


def drawn_log_prob(math: Math, fusion: Fusion) -> RowOp:
    """`sample`'s outputs for indices that it has drawn, with the bits of `log_prob`."""
    plain = log_prob(math, fusion)
    plain_log_prob = plain.row_outputs["out"]
    is_greedy = _greedy_checker(math, fusion)
    zero = math.real(0)
    nan = math.real(np.nan)

    def of_drawn(stats: RowStats, target: Element, row: OptionValues) -> Real:
        if row.targets == row.ignore_index:
            return nan
        return zero if is_greedy(row) else plain_log_prob(stats, target, row)

    index = math.jit(lambda stats, target, row: int64(row.targets))
    return plain._replace(row_outputs={"out": index, "log_prob": math.jit(of_drawn)})


def _search(math: Math, fusion: Fusion, sweeper: Sweeper) -> Function:
    real = math.real
    log1p = math.log1p
    divide_by_temperature = temperature_divider(math, fusion)
    is_greedy = _greedy_checker(math, fusion)
    settings_are_valid = settings_checker(math, fusion)
    temperature_is_valid = temperature_checker(math, fusion)
    lowest_within = gap_threshold(math, fusion)
    find_extremes = extremes_finder(math, sweeper)
    sum_kept = kept_summer(math, fusion, sweeper)
    find_threshold = threshold_finder(math, fusion, sweeper, sum_kept)
    narrow_to_one = _index_search(math, fusion, sweeper)
    first_in = _first_finder(math, sweeper)
    # A logit that is further below the maximum could have a probability of 0, and is never drawn.
    log_of_least_share = real(int(np.log(math.limits.tiny)) + 1)
    zero = real(0)
    one = real(1)
    infinity = real(np.inf)
    nothing = Draw(int64(-1), real(np.nan))

    def search(data: RowData, row: OptionValues) -> Draw:
        extremes = find_extremes(data, row)
        is_valid = settings_are_valid(row) and 0 <= row.uniform < 1
        if not is_valid or extremes.has_nan or extremes.max == -infinity:
            return nothing
        if is_greedy(row):
            return Draw(first_in(data, Window(extremes.max, 0, MAX_LENGTH), row)[0], zero)
        if extremes.max == infinity or not temperature_is_valid(row):
            return nothing

        least = lowest_within(extremes.max, log_of_least_share, row)
        threshold = max(find_threshold(data, extremes, row), least)
        kept = sum_kept(data, threshold, extremes.max, row)
        goal = real(row.uniform) * (one + kept.sum_of_others)
        whole_row = IndexRange(int64(0), int64(row.classes), int64(kept.elements), goal)
        indices = narrow_to_one(data, whole_row, threshold, extremes.max, row)
        index, logit = first_in(data, Window(threshold, indices.begin, indices.end), row)
        log_p = divide_by_temperature(logit - extremes.max, row) - log1p(kept.sum_of_others)
        return Draw(index, log_p)

    return math.jit(search)


def _index_search(math: Math, fusion: Fusion, sweeper: Sweeper) -> Function:
    """Return `narrow_to_one(data, indices, threshold, max, row) -> IndexRange`."""
    exp_t = tempered_exp(math, fusion)
    with_weights = weigher(math)
    zero = math.real(0)

    def terms(logit: Real, index: int, question: Numbers, row: OptionValues) -> Numbers:
        threshold, row_max, begin, first, second, third = question
        term = exp_t(logit - row_max, row)
        is_in = (logit >= threshold) & (index >= begin)
        before = is_in & (index < first), is_in & (index < second), is_in & (index < third)
        return with_weights(before, term)

    sweep = sweeper.sums((int32(0),) * 3 + (zero,) * 3, math.jit(terms))

    def narrow_to_one(
        data: RowData, indices: IndexRange, threshold: Real, row_max: Real, row: OptionValues
    ) -> IndexRange:
        while indices.kept > 1 and indices.end - indices.begin > 1:
            begin, end, kept, goal = indices
            second = (begin + end) >> 1
            first = (begin + second) >> 1
            third = (second + end) >> 1
            question = threshold, row_max, int32(begin), int32(first), int32(second), int32(third)
            sums = sweep(data, Window(threshold, begin, third), question, row)
            to_first, to_second, to_third = int64(sums[0]), int64(sums[1]), int64(sums[2])
            # Where rounding leaves the goal out of reach, the last quarter with an element wins.
            if sums[3] > goal or to_first == kept:
                indices = IndexRange(begin, first, to_first, goal)
            elif (sums[4] > goal and to_second > to_first) or to_second == kept:
                indices = IndexRange(first, second, to_second - to_first, goal - sums[3])
            elif (sums[5] > goal and to_third > to_second) or to_third == kept:
                indices = IndexRange(second, third, to_third - to_second, goal - sums[4])
            else:
                indices = IndexRange(third, end, kept - to_third, max(goal - sums[5], zero))
        return indices

    return math.jit(narrow_to_one)


def _first_finder(math: Math, sweeper: Sweeper) -> Function:
    """Return `first_in(data, window, row)`: the lowest index in it, and its highest logit."""
    no_index = int32(-MAX_LENGTH)
    neg_inf = math.real(-np.inf)

    def terms(logit: Real, index: int, question: Numbers, row: OptionValues) -> Numbers:
        floor, begin, end = question
        is_inside = (logit >= floor) & (index >= begin) & (index < end)
        return (int32(-index), logit) if is_inside else (no_index, neg_inf)

    sweep = sweeper.maxima((no_index, neg_inf), math.jit(terms))

    def first_in(data: RowData, window: Window, row: OptionValues) -> tuple[int, Real]:
        question = window.floor, int32(window.begin), int32(window.end)
        minus_index, logit = sweep(data, window, question, row)
        return -int64(minus_index), logit

    return math.jit(first_in)


def _greedy_checker(math: Math, fusion: Fusion) -> Function:
    zero = math.real(0)
    if fusion.has("temperature"):
        return math.jit(lambda row: row.temperature == zero)
    return math.jit(lambda row: False)
