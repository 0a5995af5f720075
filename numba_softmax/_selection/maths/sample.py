"""Drawing an index from the softmax of the logits that the filters keep.

The index is the first whose running probability exceeds `row.uniform`.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._losses.entropy import log_prob
from ..._operations.fusion import Fusion
from ..._operations.interface import Element, Function, Math, OptionValues, Real, RowOp, RowStats
from ..._operations.logits import temperature_divider
from .filters import Kept, filter_checker, gap_threshold, kept_finder, selecting, settings_checker
from .runs import Selector, others_summer, reweigher, summariser
from .scans import for_each, goal_finder
from .team import MAX_LENGTH, Numbers, RowData, int32, int64


class Draw(NamedTuple):
    drawn: int  # The index, or -1.
    log_prob: Real
    threshold: Real


def sample(math: Math, fusion: Fusion) -> RowOp:
    unchecked = with_unchecked_temperature(fusion)
    row_outputs = {
        "out": math.jit(lambda draw, target, row: draw.drawn),
        "log_prob": math.jit(lambda draw, target, row: draw.log_prob),
        "threshold": math.jit(lambda draw, target, row: draw.threshold),
    }
    return selecting(
        math, unchecked, lambda team: _sampler(Selector(team, unchecked, True), fusion), row_outputs
    )


def with_unchecked_temperature(fusion: Fusion) -> Fusion:
    """Return the options for sums that leave an array's temperatures unchecked, and so allow 0."""
    if "temperature" not in fusion.arrays:
        return fusion
    return fusion.without("temperature")._replace(scalars=(*fusion.scalars, "temperature"))


def draw_checker(math: Math, fusion: Fusion) -> Function:
    """Return `can_draw(state, row)`."""
    can_filter = filter_checker(math, fusion)
    settings_are_valid = settings_checker(math, fusion)
    is_greedy = greedy_checker(math, fusion)
    neg_inf = math.real(-np.inf)

    def can_draw(state: Any, row: OptionValues) -> bool:
        has_no_nan = state.sum_of_others == state.sum_of_others
        is_valid = (
            settings_are_valid(row) & has_no_nan if is_greedy(row) else can_filter(state, row)
        )
        return is_valid & (state.max > neg_inf) & (row.uniform >= 0) & (row.uniform < 1)

    return math.jit(can_draw)


def least_drawn(math: Math, fusion: Fusion) -> Function:
    """Return `least(threshold, max, row)`, the lowest logit that may be drawn."""
    is_greedy = greedy_checker(math, fusion)
    lowest_within = gap_threshold(math, fusion)
    # A logit that is further below the maximum could have a probability of 0.
    log_of_least_share = math.real(int(np.log(math.limits.tiny)) + 1)

    def least(threshold: Real, row_max: Real, row: OptionValues) -> Real:
        if is_greedy(row):
            return row_max
        return max(threshold, lowest_within(row_max, log_of_least_share, row))

    return math.jit(least)


def _sampler(selector: Selector, fusion: Fusion) -> Function:
    math, logit_at = selector.math, selector.team.logit_at
    real, log1p = math.real, math.log1p
    has_filters = bool(fusion.among("top_k", "top_p", "min_p"))
    has_candidates = bool(fusion.among("top_k", "top_p"))
    gives_log_prob = "log_prob" in fusion.row_outputs
    divide_by_temperature = temperature_divider(math, fusion)
    is_greedy = greedy_checker(math, fusion)
    can_draw = draw_checker(math, fusion)
    least_of = least_drawn(math, fusion)
    summarise = summariser(selector)
    find_kept = kept_finder(selector)
    reweigh = reweigher(selector)
    add_up = others_summer(selector)
    draw_from_runs = _run_drawer(selector)
    draw_from_candidates = _candidate_drawer(selector)
    lowest, zero = math.lowest, real(0)
    everything = Kept(lowest, False, int32(0))
    nothing = Draw(int64(-1), real(np.nan), lowest)

    def select(data: RowData, row: OptionValues) -> Draw:
        summary = summarise(data, row)
        if not can_draw(summary, row):
            return nothing
        row_max, others, _ = summary
        kept = find_kept(data, summary, row) if has_filters and not is_greedy(row) else everything
        given = least_of(kept.threshold, row_max, row), row_max
        share = zero if is_greedy(row) else real(row.uniform)

        if has_candidates and kept.candidates:
            index, others = draw_from_candidates(data, kept.candidates, share, given, row)
        else:
            if has_filters and (kept.is_sifted or kept.threshold > lowest):
                reweigh(data, kept.threshold, not kept.is_sifted, row_max, row)
                others = add_up(data, kept.threshold, row_max, row) if gives_log_prob else others
            index = draw_from_runs(data, share, zero, given, row)

        log_p = zero
        if gives_log_prob and not is_greedy(row):
            gap = logit_at(data, index, True) - row_max
            log_p = divide_by_temperature(gap, row) - log1p(others)
        return Draw(int64(index), log_p, kept.threshold)

    return math.jit(select)


def _logit_weigher(selector: Selector) -> Function:
    weight = selector.weight
    neg_inf = selector.math.real(-np.inf)

    def of_logit(logit: Real, given: tuple[Real, Real], row: OptionValues) -> Real:
        least, row_max = given
        return weight(logit if logit >= least else neg_inf, row_max, row)

    return of_logit


def _run_drawer(selector: Selector) -> Function:
    get_max, get_others = selector.arrays.run_max.get, selector.arrays.run_others.get
    weight = selector.weight
    zero = selector.math.real(0)

    def of_run(data: RowData, run: int, given: Any, row: OptionValues) -> Real:
        least, row_max = given
        run_max = get_max(data, run)
        return weight(run_max, row_max, row) + get_others(data, run) if run_max >= least else zero

    return index_finder(selector, of_run, _logit_weigher(selector))


def _candidate_drawer(selector: Selector) -> Function:
    """Return `draw(data, count, share, given, row)`: an index, and the sum of the others.

    Each candidate adds up the weights of those at its index or before it.
    """
    team, jit, real = selector.team, selector.math.jit, selector.math.real
    thread, threads, as_int32 = team.thread, team.threads, team.as_int32
    get_logit, get_index = selector.arrays.logits.get, selector.arrays.indices.get
    _, get_weight, put_weight = selector.arrays.running
    of_logit = jit(_logit_weigher(selector))
    zero, one = real(0), real(1)
    # The first index that passes the goal. If rounding lets none, it is the last that has a weight.
    none = (int32(MAX_LENGTH), int32(-1))

    weight_up_to = team.lane_summer(
        jit(
            lambda j, data, index: (
                get_weight(data, j) * (one if get_index(data, j) <= index else zero)
            )
        )
    )

    def running_weight(data: RowData, i: int, count: int, goal: Real, row: OptionValues) -> Real:
        return weight_up_to(0, count, data, get_index(data, i))

    def use(data: RowData, i: int, running: Real, best: Numbers, goal: Real) -> Numbers:
        index = get_index(data, i)
        if get_weight(data, i) == zero:
            return best
        return min(best[0], index) if running > goal else best[0], max(best[1], index)

    go_over = for_each(team, running_weight, use)
    add_up = team.all_reducer((team.wide(0),), jit(lambda a, b: (a[0] + b[0],)))
    find_best = team.all_reducer(none, jit(lambda a, b: (min(a[0], b[0]), max(a[1], b[1]))))
    sync, no_weight = team.sync, team.wide(0)

    def draw(data: RowData, count: int, share: Real, given: Any, row: OptionValues) -> Any:
        sync()
        own, i = no_weight, thread()
        while i < count:
            weight = of_logit(get_logit(data, i), given, row)
            put_weight(data, i, weight)
            own += weight if i else zero
            i = as_int32(i + threads())
        others = real(add_up((own,))[0])
        first, last = find_best(go_over(data, count, none, share * (one + others), row))
        return as_int32(min(first, last)), others

    return jit(draw)


def index_finder(selector: Selector, of_run: Function, of_logit: Function) -> Function:
    """Return `find(data, share, goal, given, row)`, which is `first_past` for a row's elements.

    It finds the run by the weights from `of_run`, and then the element by those from `of_logit`.
    """
    team, jit = selector.team, selector.math.jit
    logit_at = team.logit_at
    of_logit = jit(of_logit)
    zero = selector.math.real(0)

    def of_element(data: RowData, i: int, given: Any, row: OptionValues) -> Real:
        return of_logit(logit_at(data, given[0] + i, True), given[1], row)

    find_run = goal_finder(team, of_run)
    find_element = goal_finder(team, of_element)

    def find(data: RowData, share: Real, goal: Real, given: Any, row: OptionValues) -> int:
        run, rest = find_run(data, data.runs, share, goal, given, row)
        begin = run * data.run_length
        count = min(data.run_length, data.length - begin)
        return begin + find_element(data, count, zero, rest, (begin, given), row)[0]

    return jit(find)


def drawn_log_prob(math: Math, fusion: Fusion) -> RowOp:
    """`sample`'s outputs for indices that it has drawn, with the bits of `log_prob`."""
    plain = log_prob(math, fusion)
    plain_log_prob = plain.row_outputs["out"]
    is_greedy = greedy_checker(math, fusion)
    zero = math.real(0)
    nan = math.real(np.nan)

    def of_drawn(stats: RowStats, target: Element, row: OptionValues) -> Real:
        if row.targets == row.ignore_index:
            return nan
        return zero if is_greedy(row) else plain_log_prob(stats, target, row)

    index = math.jit(lambda stats, target, row: int64(row.targets))
    return plain._replace(row_outputs={"out": index, "log_prob": math.jit(of_drawn)})


def greedy_checker(math: Math, fusion: Fusion) -> Function:
    zero = math.real(0)
    if fusion.has("temperature"):
        return math.jit(lambda row: row.temperature == zero)
    return math.jit(lambda row: False)
