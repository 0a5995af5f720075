"""Finding a band around a *boundary*: the highest logit from which the row reaches some goal.

The goal is a number of elements, or a weight. Each round guesses a band and sifts the row, which
tells exactly whether the boundary is above, inside or below it. So a bad guess costs only time.

    round 0          from a floor up to the maximum. Few runs are read, and it mostly settles top-k.
    rounds 1 to 3    three bins of a histogram. The first mostly settles top-p.
    later            the upper half of what is left, at most as often as a float has bits.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._operations.interface import Function, OptionValues, Real
from .keys import floats_of
from .runs import Band, Selector, Sifted, Summary, pass_over, sifter
from .scans import goal_finder, sorter
from .team import MAX_LENGTH, RowData, float64, int32

HISTOGRAM_ROUNDS = 3
LOADS_AT_ONCE = 8
CROWD = 16  # With this many more than twice the rank at the floor, the first band leaves those out.


class Goal(NamedTuple):
    size: float  # A float64, which holds any count.
    is_weight: bool
    least: Real  # The boundary is no lower than this,
    rank: int  # and likely to be among this many of the largest logits.


def band_finder(selector: Selector) -> Function:
    """Return `find_band(data, goal, summary, row)`, which gives a band and its `Sifted`.

    The band holds the boundary. Either its logits are all equal, or they are the candidates. The
    candidates are sorted if there was room for all.
    """
    sift = sifter(selector)
    sort = sorter(selector.team, selector.arrays)
    find_floor = _floor_finder(selector)
    estimate = _estimator(selector)
    next_up, next_down, middle, _ = floats_of(selector.math)
    everywhere, room = int32(MAX_LENGTH), selector.room

    def find_band(data: RowData, goal: Goal, summary: Summary, row: OptionValues) -> Any:
        row_max = summary.max
        floor, is_crowded = find_floor(data, goal.rank, summary)
        # The boundary lies between these, and the logits above them come this far towards the goal.
        least, most = goal.least if goal.is_weight else max(goal.least, floor), row_max
        passed = float64(0)
        low, high = min(max(next_up(floor) if is_crowded else floor, least), most), most
        rounds = 0
        while True:
            band = Band(low, high, everywhere)
            found: Sifted = sift(data, band, row_max, row)
            above = float64(found.weight_above) if goal.is_weight else float64(found.above)
            inside = float64(found.weight_inside) if goal.is_weight else float64(found.inside)
            if high < most and above >= goal.size:
                least = next_up(high)
            elif low > least and above + inside < goal.size:
                most, passed = next_down(low), above + inside
            elif found.inside > room and found.least < found.greatest:
                least, most, passed = found.least, found.greatest, above
            else:
                break
            rounds += 1
            low, high = middle(least, most), most
            if rounds <= HISTOGRAM_ROUNDS and least < most:
                rest = goal.size - passed
                low, high = estimate(data, least, most, rest, goal.is_weight, row_max, row)
        sort(data, found.inside if found.inside <= room else 0)
        return band, found

    return selector.math.jit(find_band)


def _floor_finder(selector: Selector) -> Function:
    """Return `find_floor(data, rank, summary)`: a logit that `rank` elements reach, and few more.

    It deals the runs, or the elements if those are too few, into groups, and bisects for a logit
    that `rank` of their maxima reach. It also says whether a crowd of them is tied at the floor.
    """
    team, arrays, math = selector.team, selector.arrays, selector.math
    thread, threads, sync, as_int32 = team.thread, team.threads, team.sync, team.as_int32
    count_threads, room = team.count, selector.room
    get_run_max, get_group_max = arrays.run_max.get, arrays.group_max.get
    neg_inf, closeness = math.real(-np.inf), math.real(1 / 32)
    group_runs = _grouper(
        selector, math.jit(lambda data, run, is_on: get_run_max(data, run) if is_on else neg_inf)
    )
    group_elements = _grouper(selector, team.logit_at)
    next_up, _, _, pivot_of = floats_of(math)

    @math.jit
    def count_reaching(data: RowData, groups: int, pivot: Real) -> int:
        count = first = as_int32(0)
        while first < groups:
            i = as_int32(first + thread())
            reaches = get_group_max(data, i) >= pivot if i < groups else False
            count, first = as_int32(count + count_threads(reaches)), as_int32(first + threads())
        return count

    def find_floor(data: RowData, rank: int, summary: Summary) -> tuple[Real, bool]:
        if 2 * rank > min(2 * room, data.length):
            return neg_inf, False
        groups, low = as_int32(max(2 * rank, min(threads(), data.runs))), summary.lowest_run
        sync()
        if groups <= data.runs:
            group_runs(data, data.runs, groups)
        else:
            group_elements(data, data.length, groups)
            low = neg_inf
        high, reaching, step = next_up(summary.max), groups, as_int32(0)
        while reaching > rank + (rank >> 3) + 2:
            pivot = pivot_of(low, high, step)
            is_close = high - low < closeness * (
                summary.max - low
            )  # Then the rest are mostly ties.
            if pivot >= high or (is_close and reaching < 2 * rank):
                break
            count = count_reaching(data, groups, pivot)
            low, high, reaching = (pivot, high, count) if count >= rank else (low, pivot, reaching)
            step = as_int32(step + 1)
        return low, reaching >= 2 * rank + CROWD

    return math.jit(find_floor)


def _grouper(selector: Selector, value_at: Function) -> Function:
    """Return `group(data, count, groups)`, which gives each group of values its maximum."""
    team = selector.team
    thread, threads, as_int32 = team.thread, team.threads, team.as_int32
    _, get_max, put_max = selector.arrays.group_max
    neg_inf = selector.math.real(-np.inf)

    def group(data: RowData, count: int, groups: int) -> None:
        first = 0
        while first < count:
            own = thread()
            while own < groups:
                largest = get_max(data, own) if first else neg_inf
                for n in range(LOADS_AT_ONCE):
                    i = first + own + n * groups
                    value = value_at(data, i, i < count)
                    largest = value if value > largest else largest
                put_max(data, own, largest)
                own = as_int32(own + threads())
            first += LOADS_AT_ONCE * groups

    return selector.math.jit(group)


def _estimator(selector: Selector) -> Function:
    """Return `estimate(data, least, most, goal, is_weight, max, row)`, which guesses a band.

    It counts the logits in bins of equal width, from `most` down, and takes each to lie in the
    middle of its bin. Counts are the same in whatever order the atomics come.
    """
    team, math, arrays = selector.team, selector.math, selector.arrays
    jit, real = math.jit, math.real
    thread, threads, sync, as_int32 = team.thread, team.threads, team.sync, team.as_int32
    bin_address, get_count, put_count = arrays.counts
    get_max = arrays.run_max.get
    weight = selector.weight
    zero, half, one, two = map(real, (0, 0.5, 1, 2))
    lowest = math.lowest

    def bin_of(logit: Real, given: Any) -> int:
        least, most, bins_per_unit, last = given
        position = (most - logit) * bins_per_unit
        position = position if position < last else last
        return int32(position if (logit >= least) & (logit <= most) else -one)

    count_runs = pass_over(
        selector,
        jit(lambda data, run, given: get_max(data, run) >= given[0]),
        team.run_counter(jit(bin_of)),
    )

    def measure(data: RowData, i: int, given: Any, row: OptionValues) -> Real:
        most, width, is_weight, row_max = given
        of_each = weight(most - (real(int32(i)) + half) * width, row_max, row)
        return real(get_count(data, i)) * (of_each if is_weight else one)

    first_past = goal_finder(team, measure)

    def estimate(
        data: RowData,
        least: Real,
        most: Real,
        goal: float,
        is_weight: bool,
        row_max: Real,
        row: OptionValues,
    ) -> tuple[Real, Real]:
        bins = real(int32(data.bins))
        width = most / bins - max(least, lowest) / bins  # Their difference could overflow.
        i = thread()
        while i < data.bins:
            put_count(data, i, int32(0))
            i = as_int32(i + threads())
        count_runs(data, bin_address(data), (least, most, one / width, bins - one), row)
        sync()
        given = most, width, is_weight, row_max
        found = real(first_past(data, data.bins, zero, goal, given, row)[0])
        high = min(max(most - (found - one) * width, least), most)
        low = most - (found + two) * width if found + two < bins else least
        return min(max(low, least), high), high

    return jit(estimate)
