"""Drawing an index from the softmax of the logits that the filters keep.

The index is the first whose running probability exceeds `row.uniform`. There are two ways to it:

- If the filters have left all that they keep among the candidates, the draw looks only at those.
- Otherwise it scans the runs' weights to find the run, and then that run's elements.

A temperature of 0 makes the draw *greedy*: it takes the row's first maximum.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._losses.entropy import log_prob
from ..._operations.fusion import Fusion
from ..._operations.interface import Element, Math, OptionValues, Real, RowOp, RowStats
from ..._operations.logits import temperature_divider
from ..._operations.reductions import stat
from ..._operations.softmax import MaxAndOthers
from ..._options.ranges import MAX_SELECTION_LENGTH
from .arrays import RowData
from .candidates import candidate_pass
from .filters import (
    Kept,
    Select,
    filter_checker,
    kept_finder,
    ratio_thresholder,
    selecting_operation,
    settings_checker,
)
from .runs import others_summer, reweigher, summariser
from .scans import element_finder
from .team import RowSummary, Selector, Team, int32, int64


class Draw(NamedTuple):
    """The row stats of `sample`."""

    drawn: int  # The index, or -1 if the row has nothing to draw.
    log_prob: Real
    threshold: Real


class Drawable(NamedTuple):
    """The range of the logits that may be drawn."""

    min: Real
    max: Real  # The row's maximum.


def sample(math: Math, fusion: Fusion) -> RowOp:
    unchecked = with_unchecked_temperature(fusion)

    def selection(team: Team) -> Select:
        return _sampler(Selector(team, unchecked, needs_weights=True, picks=False), fusion)

    row_outputs = {
        "out": stat(math, Draw, "drawn"),
        "log_prob": stat(math, Draw, "log_prob"),
        "threshold": stat(math, Draw, "threshold"),
    }
    return selecting_operation(math, unchecked, selection, row_outputs)


def _sampler(selector: Selector, fusion: Fusion) -> Select:
    """`fusion` is the call's own, while the selector's leaves the temperature unchecked."""
    math, logit_at = selector.math, selector.team.logit_at
    real, log1p = math.real, math.log1p
    has_filters = bool(fusion.among("top_k", "top_p", "min_p"))
    may_have_candidates = bool(fusion.among("top_k", "top_p"))
    gives_log_prob = "log_prob" in fusion.row_outputs
    divide_by_temperature = temperature_divider(math, fusion)
    is_greedy = greedy_checker(math, fusion)
    can_draw = draw_checker(math, fusion)
    min_drawable = min_drawable_finder(math, fusion)
    summarise = summariser(selector)
    find_kept = kept_finder(selector)
    reweigh = reweigher(selector)
    sum_others = others_summer(selector)
    draw_from_runs = _run_drawer(selector)
    draw_from_candidates = _candidate_drawer(selector)
    lowest, zero = math.lowest, real(0)
    everything = Kept(threshold=lowest, is_in_band=False, candidates=int32(0))
    no_draw = failed_draw(math)

    def select(data: RowData, row: OptionValues) -> Draw:
        summary = summarise(data, row)
        if not can_draw(summary, row):
            return no_draw
        row_max, others = summary.max, summary.sum_of_others
        kept = find_kept(data, summary, row) if has_filters and not is_greedy(row) else everything
        drawable = Drawable(min=min_drawable(kept.threshold, row_max, row), max=row_max)
        uniform = zero if is_greedy(row) else real(row.uniform)

        if may_have_candidates and kept.candidates:
            index, others = draw_from_candidates(data, kept.candidates, uniform, drawable, row)
        else:
            if has_filters and (kept.is_in_band or kept.threshold > lowest):
                reweigh(data, kept.threshold, not kept.is_in_band, row_max, row)
                if gives_log_prob:
                    others = sum_others(data, kept.threshold, row_max, row)
            index = draw_from_runs(data, uniform, zero, drawable, row)

        log_p = zero
        if gives_log_prob and not is_greedy(row):
            gap = logit_at(data, index, True) - row_max
            log_p = divide_by_temperature(gap, row) - log1p(others)
        return Draw(drawn=int64(index), log_prob=log_p, threshold=kept.threshold)

    return math.jit(select)


def _drawable_weigher(selector: Selector) -> Callable[[Real, Drawable, OptionValues], Real]:
    """Return `weight_of_logit(logit, drawable, row)`, which is 0 if it may not be drawn."""
    weight = selector.weight
    neg_inf = selector.math.real(-np.inf)

    def weight_of_logit(logit: Real, drawable: Drawable, row: OptionValues) -> Real:
        min_logit, row_max = drawable
        return weight(logit if logit >= min_logit else neg_inf, row_max, row)

    return selector.math.jit(weight_of_logit)


def _run_drawer(selector: Selector) -> Callable[[RowData, Real, Real, Drawable, OptionValues], int]:
    """Return `draw(data, uniform, goal, drawable, row)`, which reads one run and gives the index.

    It is an `element_finder`, whose `fraction` is `uniform`. A draw passes 0 as its `goal`.
    """
    get_max, get_others = selector.arrays.run_max.get, selector.arrays.run_others.get
    weight = selector.weight
    zero = selector.math.real(0)

    def weight_of_run(data: RowData, run: int, drawable: Drawable, row: OptionValues) -> Real:
        min_logit, row_max = drawable
        run_max = get_max(data, run)
        if run_max >= min_logit:
            return weight(run_max, row_max, row) + get_others(data, run)
        return zero

    return element_finder(selector.team, weight_of_run, _drawable_weigher(selector))


def _candidate_drawer(
    selector: Selector,
) -> Callable[[RowData, int, Real, Drawable, OptionValues], tuple[int, Real]]:
    """Return `draw(data, count, uniform, drawable, row)`, which gives `(index, sum of others)`.

    The sum is of the weights that are kept, leaving out the first candidate, which is the maximum.

    The candidates are sorted by logit, but the draw goes by index. In place of a second sort, each
    candidate adds up the weights of those whose index is no greater than its own.
    """
    team, arrays, jit, real = selector.team, selector.arrays, selector.math.jit, selector.math.real
    thread_index, thread_count = team.thread_index, team.thread_count
    sync, as_int32 = team.sync, team.as_int32
    get_logit, get_index = arrays.logits.get, arrays.indices.get
    get_weight, put_weight = arrays.weights.get, arrays.weights.put
    weight_of_logit = _drawable_weigher(selector)
    zero, one, wide_zero = real(0), real(1), team.wide(0)
    # The threads look for a pair of indices: the first whose running weight exceeds the goal, and
    # the last that has any weight. The second is drawn if rounding lets none exceed the goal.
    no_indices = (int32(MAX_SELECTION_LENGTH), int32(-1))

    def weight_if_up_to(j: int, data: RowData, index: int) -> Real:
        return get_weight(data, j) * (one if get_index(data, j) <= index else zero)

    weight_up_to = team.range_summer(jit(weight_if_up_to))

    def running_weight(
        data: RowData, i: int, count: int, goal: Real, row: OptionValues | None
    ) -> Real:
        return weight_up_to(0, count, data, get_index(data, i))

    def consider(
        data: RowData, i: int, running: Real, so_far: tuple[int, int], goal: Real
    ) -> tuple[int, int]:
        index = get_index(data, i)
        if get_weight(data, i) == zero:
            return so_far
        first = min(so_far[0], index) if running > goal else so_far[0]
        return first, max(so_far[1], index)

    go_over = candidate_pass(team, running_weight, consider)
    add_up = team.all_reducer((wide_zero,), jit(lambda a, b: (a[0] + b[0],)))
    merge_indices = team.all_reducer(
        no_indices, jit(lambda a, b: (min(a[0], b[0]), max(a[1], b[1])))
    )

    def draw(
        data: RowData, count: int, uniform: Real, drawable: Drawable, row: OptionValues
    ) -> tuple[int, Real]:
        sync()  # `weights` overwrites `running_weights`, which other threads may still be reading.
        own, i = wide_zero, thread_index()
        while i < count:
            weight = weight_of_logit(get_logit(data, i), drawable, row)
            put_weight(data, i, weight)
            own += weight if i else zero
            i = as_int32(i + thread_count())
        others = real(add_up((own,))[0])
        first, last = merge_indices(go_over(data, count, no_indices, uniform * (one + others), row))
        return as_int32(min(first, last)), others

    return jit(draw)


# ---- The rules of a draw, which the kernel in `../gpu/sampler.py` follows too.


def failed_draw(math: Math) -> Draw:
    return Draw(drawn=int64(-1), log_prob=math.real(np.nan), threshold=math.lowest)


def with_unchecked_temperature(fusion: Fusion) -> Fusion:
    """Return the options with which a draw computes its weights.

    Compiled code checks a temperature that comes from an array, and turns 0 into NaN. A draw allows
    0, so it weighs as if the temperature were a scalar, and checks it apart in `can_draw`.
    """
    if "temperature" not in fusion.arrays:
        return fusion
    return fusion.without("temperature")._replace(scalars=(*fusion.scalars, "temperature"))


def greedy_checker(math: Math, fusion: Fusion) -> Callable[[OptionValues], bool]:
    """Return `is_greedy(row)`: whether the temperature is 0."""
    zero = math.real(0)
    if fusion.has("temperature"):
        return math.jit(lambda row: row.temperature == zero)
    return math.jit(lambda row: False)


def draw_checker(
    math: Math, fusion: Fusion
) -> Callable[[RowSummary | MaxAndOthers, OptionValues], bool]:
    """Return `can_draw(summary, row)`. Only a greedy draw allows a logit of +inf."""
    can_filter = filter_checker(math, fusion)
    settings_are_valid = settings_checker(math, fusion)
    is_greedy = greedy_checker(math, fusion)
    neg_inf = math.real(-np.inf)

    def can_draw(summary: RowSummary | MaxAndOthers, row: OptionValues) -> bool:
        has_no_nan = summary.sum_of_others == summary.sum_of_others
        is_valid = (
            settings_are_valid(row) & has_no_nan if is_greedy(row) else can_filter(summary, row)
        )
        return is_valid & (summary.max > neg_inf) & (row.uniform >= 0) & (row.uniform < 1)

    return math.jit(can_draw)


def min_drawable_finder(math: Math, fusion: Fusion) -> Callable[[Real, Real, OptionValues], Real]:
    """Return `min_drawable(threshold, row_max, row)`, the lowest logit that may be drawn."""
    is_greedy = greedy_checker(math, fusion)
    threshold_of_ratio = ratio_thresholder(math, fusion)
    # A logit that is further below the maximum could have a probability of 0, by underflow.
    min_log_ratio = math.real(int(np.log(math.limits.tiny)) + 1)

    def min_drawable(threshold: Real, row_max: Real, row: OptionValues) -> Real:
        if is_greedy(row):
            return row_max
        return max(threshold, threshold_of_ratio(row_max, min_log_ratio, row))

    return math.jit(min_drawable)


# ---- The second operation of a batch-invariant `sample`: see `../steps.py`.


def drawn_log_prob(math: Math, fusion: Fusion) -> RowOp:
    """The operation that gives `sample`'s outputs for indices that have been drawn already.

    It takes the indices as `targets`. Its log-probabilities have the same bits as `log_prob`'s.
    """
    plain = log_prob(math, fusion)
    plain_log_prob = plain.row_outputs["out"]
    is_greedy = greedy_checker(math, fusion)
    zero = math.real(0)
    nan = math.real(np.nan)

    def of_drawn(stats: RowStats, target: Element, row: OptionValues) -> Real:
        if row.targets == row.ignore_index:  # The draw has failed.
            return nan
        return zero if is_greedy(row) else plain_log_prob(stats, target, row)

    index = math.jit(lambda stats, target, row: int64(row.targets))
    return plain._replace(row_outputs={"out": index, "log_prob": math.jit(of_drawn)})
