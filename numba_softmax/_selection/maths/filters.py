"""The filters: top-k, top-p and min-p. Each keeps the logits that reach some *threshold*.

The operation `threshold` only finds that value for each row. A filtered softmax is then a second
operation, which takes it as an option and hides the logits below it.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._operations.fusion import Fusion
from ..._operations.interface import Math, OptionValues, Real, RowOp, RowOutput
from ..._operations.logits import prepare_logit, temperature_divider
from ..._operations.reductions import row_state
from ..._operations.softmax import MaxAndOthers, max_and_others
from .arrays import RowData
from .boundary import Goal, band_finder
from .floats import floats_of
from .runs import Sifted, summariser
from .scans import range_finder
from .team import RowSummary, Selector, Team, float64, int32

TOP_K, TOP_P = 0, 1  # The two filters that need a search, in the order in which they apply.
TOP_P_RANK = 128  # Top-p first looks for its boundary among this many of the largest logits.

# `select(data, row)` does a whole operation on one row, and returns its row stats, if it has any.
Select = Callable[[RowData, OptionValues], Any]


class Kept(NamedTuple):
    """What the filters keep, and what their search has left in the arrays for a draw to use."""

    threshold: Real
    # Whether the threshold lies in the band of the last sift. If it does, `run_others` is right for
    # all the runs that reach the threshold, except those that the sift has marked.
    is_in_band: bool
    candidates: int  # Their number, if every logit that is kept is among them. Otherwise 0.


def threshold(math: Math, fusion: Fusion) -> RowOp:
    """The operation that gives each row's threshold.

    That is NaN for a row whose softmax is NaN, or whose settings are invalid. It is the lowest
    finite number for a row to which no filter applies.
    """
    can_filter = filter_checker(math, fusion)
    lowest, infinity, nan = math.lowest, math.real(np.inf), math.real(np.nan)

    def selection(team: Team) -> Select:
        selector = Selector(team, fusion, needs_weights=fusion.has("top_p"), picks=False)
        summarise = summariser(selector)
        find_kept = kept_finder(selector)

        def select(data: RowData, row: OptionValues) -> tuple[Real]:
            summary = summarise(data, row)
            if not can_filter(summary, row):
                return (nan,)
            return (find_kept(data, summary, row).threshold if summary.max > -infinity else lowest,)

        return math.jit(select)

    of_stats = math.jit(lambda stats, target, row: stats[0])
    return selecting_operation(math, fusion, selection, {"out": of_stats, "threshold": of_stats})


def selecting_operation(
    math: Math,
    fusion: Fusion,
    selection: Callable[[Team], Select],
    row_outputs: Mapping[str, RowOutput],
) -> RowOp:
    """Return an operation whose row stats come from `selection(team)`, and not from `finalize`."""
    return RowOp(
        reduction=max_and_others(math, fusion),  # It gives each run's summary.
        finalize=math.jit(row_state),
        row_outputs=row_outputs,
        prepare=prepare_logit(math, fusion),
        selection=selection,
    )


def filter_checker(
    math: Math, fusion: Fusion
) -> Callable[[RowSummary | MaxAndOthers, OptionValues], bool]:
    """Return `can_filter(summary, row)`: the settings are valid, and no logit is NaN or +inf."""
    settings_are_valid = settings_checker(math, fusion)
    temperature_is_valid = _temperature_checker(math, fusion)
    infinity = math.real(np.inf)

    def can_filter(summary: RowSummary | MaxAndOthers, row: OptionValues) -> bool:
        is_valid = settings_are_valid(row) & temperature_is_valid(row)
        return is_valid & (summary.max < infinity) & (summary.sum_of_others < infinity)

    return math.jit(can_filter)


def settings_checker(math: Math, fusion: Fusion) -> Callable[[OptionValues], bool]:
    """Return `are_valid(row)`: whether `top_p` and `min_p` lie between 0 and 1.

    The host checks its own values, but it cannot check those in an array on a GPU.
    """
    has_top_p = fusion.has("top_p")
    has_min_p = fusion.has("min_p")
    zero = math.real(0)
    one = math.real(1)

    def are_valid(row: OptionValues) -> bool:
        is_valid = True
        if has_top_p:
            is_valid &= (row.top_p >= zero) & (row.top_p <= one)
        if has_min_p:
            is_valid &= (row.min_p >= zero) & (row.min_p <= one)
        return is_valid

    return math.jit(are_valid)


def _temperature_checker(math: Math, fusion: Fusion) -> Callable[[OptionValues], bool]:
    """Return `is_valid(row)`. `divide_by_temperature` gives NaN for an invalid temperature."""
    divide_by_temperature = temperature_divider(math, fusion)
    zero = math.real(0)
    return math.jit(lambda row: divide_by_temperature(zero, row) == zero)


def ratio_thresholder(math: Math, fusion: Fusion) -> Callable[[Real, Real, OptionValues], Real]:
    """Return `threshold_of_ratio(row_max, log_ratio, row)`, which is all that min-p needs.

    It gives the lowest logit whose probability is at least `exp(log_ratio)` times the maximum's.
    """
    multiply = math.multiply
    next_up = floats_of(math).next_up
    has_temperature = fusion.has("temperature")

    def threshold_of_ratio(row_max: Real, log_ratio: Real, row: OptionValues) -> Real:
        gap = multiply(log_ratio, row.temperature) if has_temperature else log_ratio
        threshold = row_max + gap
        was_rounded_down = threshold - row_max < gap
        return next_up(threshold) if was_rounded_down else threshold

    return math.jit(threshold_of_ratio)


def kept_finder(selector: Selector) -> Callable[[RowData, RowSummary, OptionValues], Kept]:
    """Return `find_kept(data, summary, row)`, which applies all three filters.

    The row's maximum must be finite.
    """
    math, fusion = selector.math, selector.fusion
    log, zero = math.log, math.real(0)
    has_min_p = fusion.has("min_p")
    threshold_of_ratio = ratio_thresholder(math, fusion)
    if fusion.among("top_k", "top_p"):
        search = _top_k_and_top_p(selector)
    else:
        everything = Kept(threshold=math.lowest, is_in_band=False, candidates=int32(0))
        search = math.jit(lambda data, summary, row: (everything, zero))

    def find_kept(data: RowData, summary: RowSummary, row: OptionValues) -> Kept:
        kept, band_high = search(data, summary, row)
        if has_min_p and row.min_p > zero:
            threshold = max(kept.threshold, threshold_of_ratio(summary.max, log(row.min_p), row))
            is_in_band = kept.is_in_band & (threshold <= band_high)
            return Kept(threshold=threshold, is_in_band=is_in_band, candidates=kept.candidates)
        return kept

    return math.jit(find_kept)


def _top_k_and_top_p(
    selector: Selector,
) -> Callable[[RowData, RowSummary, OptionValues], tuple[Kept, Real]]:
    """Return `search(data, summary, row)`, which applies top-k, and then top-p to what is left.

    It gives what they keep, and the top of the last band that it has sifted.
    """
    math, fusion, wide = selector.math, selector.fusion, selector.team.wide
    real, log = math.real, math.log
    has_top_k, has_top_p = fusion.has("top_k"), fusion.has("top_p")
    threshold_of_short_row = selector.team.short_row_thresholder(selector)
    find_band = band_finder(selector)
    weigh_candidates = _candidate_weigher(selector)
    threshold_of_ratio = ratio_thresholder(math, fusion)
    next_up = floats_of(math).next_up
    get_logit, get_running_weight = selector.arrays.logits.get, selector.arrays.running_weights.get
    count_reaching = _prefix_counter(math, lambda data, i, logit: get_logit(data, i) >= logit)
    count_short_of = _prefix_counter(math, lambda data, i, goal: get_running_weight(data, i) < goal)
    lowest, zero, one, max_candidates = math.lowest, real(0), real(1), selector.max_candidates
    nothing = Sifted(
        count_above=int32(0),
        count_inside=int32(0),
        weight_above=wide(0),
        weight_inside=wide(0),
        min_inside=zero,
        max_inside=zero,
    )

    @math.jit
    def goal_of_top_p(data: RowData, total: Real, row_max: Real, row: OptionValues) -> Goal:
        # Top-p may drop a weight of `(1 - top_p) * total`. Even a whole row of logits that are each
        # lighter than `negligible` weighs less, so the boundary cannot be among those. Going lower
        # by a further factor of e leaves a margin for rounding.
        negligible = (one - row.top_p) * total / real(int32(data.length))
        lower_bound = threshold_of_ratio(row_max, log(negligible) - one, row)
        amount = float64(row.top_p * total)
        return Goal(amount=amount, is_weight=True, lower_bound=lower_bound, rank=TOP_P_RANK)

    def search(data: RowData, summary: RowSummary, row: OptionValues) -> tuple[Kept, Real]:
        threshold = threshold_of_short_row(data, summary, row)
        if threshold == threshold:  # It is not NaN, so the team's shortcut has found it.
            return Kept(threshold=threshold, is_in_band=False, candidates=int32(0)), lowest

        threshold, total = lowest, one + summary.sum_of_others  # `total` weighs what is kept.
        found, band_high, has_sifted = nothing, lowest, False
        k = int(min(row.top_k, data.length)) if has_top_k else 0
        first_filter = TOP_K if 0 < k < data.length else TOP_P
        end_filter = TOP_P + 1 if has_top_p and row.top_p < one else TOP_P
        # Every call is inlined. As a loop, the two filters share one copy of `find_band`.
        for which in range(first_filter, end_filter):
            goal = Goal(amount=float64(k), is_weight=False, lower_bound=lowest, rank=k)
            if has_top_p and which == TOP_P:
                goal = goal_of_top_p(data, total, summary.max, row)
            if threshold == summary.max:  # Only the maximum is left, and every filter keeps that.
                break

            # Top-p needs no band of its own if all that top-k has kept is among the candidates.
            if not (has_sifted and found.count_above == 0 and found.count_inside <= max_candidates):
                goal = Goal(
                    amount=goal.amount,
                    is_weight=goal.is_weight,
                    lower_bound=max(goal.lower_bound, threshold),
                    rank=goal.rank,
                )
                band, found = find_band(data, goal, summary, row)
                band_high, has_sifted = band.high, True
                if has_top_p and found.count_inside <= max_candidates:
                    weigh_candidates(data, found.count_inside, summary.max, row)

            if found.count_inside == 0:  # Rounding has put the boundary between two logits.
                threshold = next_up(band_high)
            elif found.count_inside > max_candidates:  # The band's logits are all equal.
                threshold, total = found.min_inside, real(found.weight_above + found.weight_inside)
            else:
                last = k - found.count_above - 1  # The position of the last candidate to keep.
                if has_top_p and which == TOP_P:
                    last = count_short_of(
                        data, found.count_inside, real(goal.amount - found.weight_above)
                    )
                threshold = max(threshold, get_logit(data, min(last, found.count_inside - 1)))
                if has_top_p and which == TOP_K:  # Ties with the k-th are kept, so they count too.
                    last = count_reaching(data, found.count_inside, threshold) - 1
                    total = real(found.weight_above) + get_running_weight(data, last)

        are_all_candidates = (found.count_above == 0) & (found.count_inside <= max_candidates)
        candidates = int32(found.count_inside if are_all_candidates else 0)
        return Kept(threshold=threshold, is_in_band=has_sifted, candidates=candidates), band_high

    return math.jit(search)


def _candidate_weigher(selector: Selector) -> Callable[[RowData, int, Real, OptionValues], None]:
    """Return `weigh(data, count, row_max, row)`, which fills `running_weights` by a scan."""
    team, real = selector.team, selector.math.real
    scan, sync = team.scan, team.sync
    own_range = range_finder(team)
    get_logit, put_running_weight = selector.arrays.logits.get, selector.arrays.running_weights.put
    weight = selector.weight
    zero = team.wide(0)

    def weigh(data: RowData, count: int, row_max: Real, row: OptionValues) -> None:
        first, end = own_range(count)
        own = zero
        for i in range(first, end):
            own += weight(get_logit(data, i), row_max, row)
        running, _ = scan(own)
        for i in range(first, end):
            running += weight(get_logit(data, i), row_max, row)
            put_running_weight(data, i, real(running))
        sync()

    return selector.math.jit(weigh)


def _prefix_counter(
    math: Math, holds: Callable[[RowData, int, Real], bool]
) -> Callable[[RowData, int, Real], int]:
    """Return `count(data, candidates, value)`, a binary search of the sorted candidates.

    `holds(data, i, value)` must be true of the first few and of no others. It gives their number.
    """
    holds = math.jit(holds)

    def count(data: RowData, candidates: int, value: Real) -> int:
        low, high = int32(0), int32(candidates)
        while low < high:
            middle = int32((low + high) >> 1)
            if holds(data, middle, value):
                low = int32(middle + 1)
            else:
                high = middle
        return low

    return math.jit(count)
