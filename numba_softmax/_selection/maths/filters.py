"""Top-k, top-p and min-p. Each keeps the logits from some *threshold* up.

The operation here only finds that. Softmax then takes it as an option, and hides what is below.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._operations.fusion import Fusion
from ..._operations.interface import Function, Math, OptionValues, Real, RowOp
from ..._operations.logits import prepare_logit, temperature_divider
from ..._operations.reductions import row_state
from ..._operations.softmax import max_and_others
from .boundary import Goal, band_finder
from .keys import floats_of
from .runs import Selector, Sifted, Summary, summariser
from .scans import share_finder
from .team import RowData, Team, float64, int32

TOP_K, TOP_P = 0, 1  # The stages.
TOP_P_RANK = 128  # Top-p first tries this many of the largest logits.


class Kept(NamedTuple):
    threshold: Real
    is_sifted: bool  # Whether it lies in the band of the last sift.
    candidates: int  # Their number, if they include all that is kept; or else 0.


def threshold(math: Math, fusion: Fusion) -> RowOp:
    """It is NaN for a row whose softmax is, and the lowest finite number if nothing is dropped."""
    can_filter = filter_checker(math, fusion)
    lowest, infinity, nan = math.lowest, math.real(np.inf), math.real(np.nan)

    def selection(team: Team) -> Function:
        selector = Selector(team, fusion, weighs=fusion.has("top_p"))
        summarise = summariser(selector)
        find_kept = kept_finder(selector)

        def select(data: RowData, row: OptionValues) -> tuple[Real]:
            state = summarise(data, row)
            if not can_filter(state, row):
                return (nan,)
            return (find_kept(data, state, row).threshold if state.max > -infinity else lowest,)

        return math.jit(select)

    found = math.jit(lambda stats, target, row: stats[0])
    return selecting(math, fusion, selection, {"out": found, "threshold": found})


def selecting(
    math: Math,
    fusion: Fusion,
    selection: Callable[[Team], Function],
    row_outputs: dict[str, Function],
) -> RowOp:
    """Return the operation whose row stats come from `selection(team)(data, row)`."""
    return RowOp(
        max_and_others(math, fusion),  # Of each run.
        math.jit(row_state),
        row_outputs=row_outputs,
        prepare=prepare_logit(math, fusion),
        selection=selection,
    )


def filter_checker(math: Math, fusion: Fusion) -> Function:
    """Return `can_filter(state, row)`: whether the settings are valid and softmax is finite."""
    settings_are_valid = settings_checker(math, fusion)
    temperature_is_valid = temperature_checker(math, fusion)
    infinity = math.real(np.inf)

    def can_filter(state: Any, row: OptionValues) -> bool:
        is_valid = settings_are_valid(row) & temperature_is_valid(row)
        return is_valid & (state.max < infinity) & (state.sum_of_others < infinity)

    return math.jit(can_filter)


def settings_checker(math: Math, fusion: Fusion) -> Function:
    """Return `are_valid(row)`, for the values in a GPU's arrays, which the host cannot check."""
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


def temperature_checker(math: Math, fusion: Fusion) -> Function:
    """Return `is_valid(row)`. It relies on the NaN that dividing by a wrong temperature gives."""
    divide_by_temperature = temperature_divider(math, fusion)
    zero = math.real(0)
    return math.jit(lambda row: divide_by_temperature(zero, row) == zero)


def gap_threshold(math: Math, fusion: Fusion) -> Function:
    """Return `lowest_within(max, log_share, row)`: the lowest logit whose probability is at least
    `exp(log_share)` times the maximum's."""
    multiply = math.multiply
    next_up = floats_of(math).next_up
    has_temperature = fusion.has("temperature")

    def lowest_within(row_max: Real, log_share: Real, row: OptionValues) -> Real:
        gap = multiply(log_share, row.temperature) if has_temperature else log_share
        threshold = row_max + gap
        was_rounded_down = threshold - row_max < gap
        return next_up(threshold) if was_rounded_down else threshold

    return math.jit(lowest_within)


def kept_finder(selector: Selector) -> Function:
    """Return `find_kept(data, state, row) -> Kept`, for a row whose maximum is finite."""
    math, fusion = selector.math, selector.fusion
    log = math.log
    has_min_p = fusion.has("min_p")
    lowest_within = gap_threshold(math, fusion)
    zero = math.real(0)
    everything = Kept(math.lowest, False, int32(0))
    cut: Function = math.jit(lambda data, state, row: (everything, zero))
    if fusion.among("top_k", "top_p"):
        cut = _cutter(selector)

    def find_kept(data: RowData, state: Summary, row: OptionValues) -> Kept:
        kept, top_of_band = cut(data, state, row)
        if has_min_p and row.min_p > zero:
            threshold = max(kept.threshold, lowest_within(state.max, log(row.min_p), row))
            return Kept(threshold, kept.is_sifted & (threshold <= top_of_band), kept.candidates)
        return kept

    return math.jit(find_kept)


def _cutter(selector: Selector) -> Function:
    """Return `cut(data, state, row)`, for top-k and then top-p. It gives the band's top too."""
    math, fusion, wide = selector.math, selector.fusion, selector.team.wide
    real, log = math.real, math.log
    has_top_k, has_top_p = fusion.has("top_k"), fusion.has("top_p")
    cut_short_row = selector.shortcuts.cut
    find_band = band_finder(selector)
    weigh_candidates = _running_weigher(selector)
    lowest_within = gap_threshold(math, fusion)
    next_up = floats_of(math).next_up
    get_logit, get_running = selector.arrays.logits.get, selector.arrays.running.get
    count_reaching = _counter(math, lambda data, i, logit: get_logit(data, i) >= logit)
    count_short = _counter(math, lambda data, i, goal: get_running(data, i) < goal)
    lowest, zero, one, room = math.lowest, real(0), real(1), selector.room
    nothing = Sifted(int32(0), int32(0), wide(0), wide(0), zero, zero)

    @math.jit
    def goal_of_top_p(data: RowData, total: Real, row_max: Real, row: OptionValues) -> Goal:
        # Lower logits are too light to add up to what is dropped, even if the row is full of them.
        share = (one - row.top_p) * total / real(int32(data.length))
        least = lowest_within(row_max, log(share) - one, row)
        return Goal(float64(row.top_p * total), True, least, TOP_P_RANK)

    def cut(data: RowData, state: Summary, row: OptionValues) -> tuple[Kept, Real]:
        threshold = cut_short_row(data, state, row)
        if threshold == threshold:
            return Kept(threshold, False, int32(0)), lowest
        threshold, total = lowest, one + state.sum_of_others
        found, top, is_sifted = nothing, lowest, False
        k = int(min(row.top_k, data.length)) if has_top_k else 0
        first = TOP_K if 0 < k < data.length else TOP_P
        end = TOP_P + 1 if has_top_p and row.top_p < one else TOP_P
        for stage in range(first, end):  # A loop, so that the code stands once in a kernel.
            goal = Goal(float64(k), False, lowest, k)
            if has_top_p and stage == TOP_P:
                goal = goal_of_top_p(data, total, state.max, row)
            if threshold == state.max:
                break
            if not (is_sifted and found.above == 0 and found.inside <= room):
                goal = Goal(goal.size, goal.is_weight, max(goal.least, threshold), goal.rank)
                band, found = find_band(data, goal, state, row)
                top, is_sifted = band.high, True
                if has_top_p and found.inside <= room:
                    weigh_candidates(data, found.inside, state.max, row)

            if found.inside == 0:  # Rounding has put the boundary between two logits.
                threshold = next_up(top)
            elif found.inside > room:  # They are all equal.
                threshold, total = found.least, real(found.weight_above + found.weight_inside)
            else:
                last = k - found.above - 1
                if has_top_p and stage == TOP_P:
                    last = count_short(data, found.inside, real(goal.size - found.weight_above))
                threshold = max(threshold, get_logit(data, min(last, found.inside - 1)))
                if has_top_p and stage == TOP_K:
                    last = count_reaching(data, found.inside, threshold) - 1
                    total = real(found.weight_above) + get_running(data, last)
        are_all = (found.above == 0) & (found.inside <= room)
        return Kept(threshold, is_sifted, int32(found.inside if are_all else 0)), top

    return math.jit(cut)


def _running_weigher(selector: Selector) -> Function:
    """Return `weigh(data, count, max, row)`, which fills `running`."""
    team, real = selector.team, selector.math.real
    scan, sync = team.scan, team.sync
    own_share = share_finder(team)
    get_logit, put_running = selector.arrays.logits.get, selector.arrays.running.put
    weight = selector.weight
    zero = team.wide(0)

    def weigh(data: RowData, count: int, row_max: Real, row: OptionValues) -> None:
        first, end = own_share(count)
        own = zero
        for i in range(first, end):
            own += weight(get_logit(data, i), row_max, row)
        running, _ = scan(own)
        for i in range(first, end):
            running += weight(get_logit(data, i), row_max, row)
            put_running(data, i, real(running))
        sync()

    return selector.math.jit(weigh)


def _counter(math: Math, holds: Function) -> Function:
    """Return the binary search for how many candidates, from the first, `holds` is true of."""
    holds = math.jit(holds)

    def count(data: RowData, candidates: int, given: Any) -> int:
        low, high = int32(0), int32(candidates)
        while low < high:
            middle = int32((low + high) >> 1)
            if holds(data, middle, given):
                low = int32(middle + 1)
            else:
                high = middle
        return low

    return math.jit(count)
