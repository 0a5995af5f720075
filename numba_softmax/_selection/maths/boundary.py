"""Finding a narrow band of logits that holds a *boundary*.

Go down a row's logits from the largest, and count them or add up their weights. The boundary is the
logit at which that total reaches a *goal*: `k` elements for top-k, or some weight for top-p.

Each round guesses a band and sifts the row, which tells exactly whether the boundary is above the
band, inside it or below it. So a bad guess costs time, but never changes the result.

    round 0         From a floor up to the maximum. It reads few runs, and mostly settles top-k.
    rounds 1 to 3   Three bins of a histogram. Round 1 mostly settles top-p.
    later rounds    The upper half of the floats that are left. There are at most as many of these
                    rounds as a float has bits.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._operations.interface import OptionValues, Real
from ..._options.ranges import MAX_SELECTION_LENGTH
from .arrays import RowData
from .candidates import sorter
from .floats import floats_of
from .runs import Band, Sifted, run_pass, sifter
from .scans import item_finder
from .team import RowSummary, Selector, float64, int32

HISTOGRAM_ROUNDS = 3
LOADS_AT_ONCE = 8  # How many loads a thread has in flight while it finds a group's maximum.
# A floor is *crowded* if `2 * rank + CROWD` groups reach it. Many logits are then tied at it.
CROWD = 16
# The search for a floor may stop once its range is this fraction of the distance to the maximum.
FLOOR_PRECISION = 1 / 32


class Goal(NamedTuple):
    amount: float  # A count or a weight. It is a float64, which holds any count exactly.
    is_weight: bool
    lower_bound: Real  # The boundary is known to be no lower than this.
    # The first round looks among this many of the largest logits. For a count, it is `amount`.
    rank: int


def band_finder(
    selector: Selector,
) -> Callable[[RowData, Goal, RowSummary, OptionValues], tuple[Band, Sifted]]:
    """Return `find_band(data, goal, summary, row)`: a band that holds the boundary, and its sift.

    If the logits in the band fit the candidates' arrays, they are there, sorted. If they do not,
    they are all equal.
    """
    sift = sifter(selector)
    sort = sorter(selector)
    find_floor = _floor_finder(selector)
    guess_band = _band_guesser(selector)
    floats = floats_of(selector.math)
    next_up, next_down, middle = floats.next_up, floats.next_down, floats.middle
    any_index, max_candidates = int32(MAX_SELECTION_LENGTH), selector.max_candidates

    def find_band(
        data: RowData, goal: Goal, summary: RowSummary, row: OptionValues
    ) -> tuple[Band, Sifted]:
        row_max = summary.max
        floor, is_crowded = find_floor(data, goal.rank, summary)
        # The boundary lies between these bounds. For a weight, the floor is only a guess.
        lower_bound = goal.lower_bound if goal.is_weight else max(goal.lower_bound, floor)
        upper_bound = row_max
        above_bounds = float64(0)  # How much of the goal the logits above `upper_bound` make up.
        # A crowd of ties would overflow the candidates, so the first band starts just above it.
        low = min(max(next_up(floor) if is_crowded else floor, lower_bound), upper_bound)
        high = upper_bound
        rounds = 0
        while True:
            band = Band(low=low, high=high, last_index=any_index)
            found = sift(data, band, row_max, row)
            above = float64(found.weight_above) if goal.is_weight else float64(found.count_above)
            inside = float64(found.weight_inside) if goal.is_weight else float64(found.count_inside)
            if high < upper_bound and above >= goal.amount:  # The boundary is above the band.
                lower_bound = next_up(high)
            elif low > lower_bound and above + inside < goal.amount:  # It is below the band.
                upper_bound, above_bounds = next_down(low), above + inside
            elif found.count_inside > max_candidates and found.min_inside < found.max_inside:
                # It is inside the band, but that has too many logits to sort.
                lower_bound, upper_bound, above_bounds = found.min_inside, found.max_inside, above
            else:
                break
            rounds += 1
            low, high = middle(lower_bound, upper_bound), upper_bound
            if rounds <= HISTOGRAM_ROUNDS and lower_bound < upper_bound:
                rest = goal.amount - above_bounds
                low, high = guess_band(
                    data, lower_bound, upper_bound, rest, goal.is_weight, row_max, row
                )
        sort(data, found.count_inside if found.count_inside <= max_candidates else 0)
        return band, found

    return selector.math.jit(find_band)


def _floor_finder(selector: Selector) -> Callable[[RowData, int, RowSummary], tuple[Real, bool]]:
    """Return `find_floor(data, rank, summary)`, which gives a floor and whether it is crowded.

    A *floor* is a value that at least `rank` of the row's logits reach, and with luck few more.

    The runs are dealt into at least `2 * rank` groups, or the elements are if the runs are too few.
    If the maxima of `rank` groups reach a value, so do `rank` logits. So a bisection can find a
    floor from the groups' maxima alone.
    """
    team, arrays, math = selector.team, selector.arrays, selector.math
    thread_index, thread_count = team.thread_index, team.thread_count
    sync, count_true, as_int32 = team.sync, team.count_true, team.as_int32
    max_candidates = selector.max_candidates
    get_run_max, get_group_max = arrays.run_max.get, arrays.group_max.get
    neg_inf, precision = math.real(-np.inf), math.real(FLOOR_PRECISION)
    next_up, pivot_of = floats_of(math).next_up, floats_of(math).pivot

    def run_max_at(data: RowData, run: int, is_active: bool) -> Real:
        return get_run_max(data, run) if is_active else neg_inf

    group_runs = _grouper(selector, math.jit(run_max_at))
    group_elements = _grouper(selector, team.logit_at)

    @math.jit
    def count_reaching(data: RowData, groups: int, pivot: Real) -> int:
        count = first = as_int32(0)
        while first < groups:
            i = as_int32(first + thread_index())
            reaches = get_group_max(data, i) >= pivot if i < groups else False
            count, first = as_int32(count + count_true(reaches)), as_int32(first + thread_count())
        return count

    def find_floor(data: RowData, rank: int, summary: RowSummary) -> tuple[Real, bool]:
        # `group_max` has room for twice as many groups as there can be candidates.
        if 2 * rank > min(2 * max_candidates, data.length):
            return neg_inf, False
        groups = as_int32(max(2 * rank, min(thread_count(), data.runs)))
        low = summary.lowest_run_max
        sync()
        if groups <= data.runs:
            group_runs(data, data.runs, groups)
        else:
            group_elements(data, data.length, groups)
            low = neg_inf

        # `low` is always a floor, which `reaching` groups reach. Fewer than `rank` reach `high`.
        high, reaching, step = next_up(summary.max), groups, as_int32(0)
        while reaching > rank + (rank >> 3) + 2:  # A few more than `rank` are close enough.
            pivot = pivot_of(low, high, step)
            # The maxima in so narrow a range are mostly ties, which no further step would part.
            is_narrow = high - low < precision * (summary.max - low)
            if pivot >= high or (is_narrow and reaching < 2 * rank):
                break
            count = count_reaching(data, groups, pivot)
            low, high, reaching = (pivot, high, count) if count >= rank else (low, pivot, reaching)
            step = as_int32(step + 1)
        return low, reaching >= 2 * rank + CROWD

    return math.jit(find_floor)


def _grouper(
    selector: Selector, value_at: Callable[[RowData, int, bool], Real]
) -> Callable[[RowData, int, int], None]:
    """Return `find_maxima(data, count, groups)`, which fills `group_max`.

    Value `i` of `count` is `value_at(data, i, is_active)`, and belongs to group `i % groups`.
    """
    team = selector.team
    thread_index, thread_count, as_int32 = team.thread_index, team.thread_count, team.as_int32
    get_max, put_max = selector.arrays.group_max.get, selector.arrays.group_max.put
    neg_inf = selector.math.real(-np.inf)

    def find_maxima(data: RowData, count: int, groups: int) -> None:
        first = 0
        while first < count:
            group = thread_index()
            while group < groups:
                largest = get_max(data, group) if first else neg_inf
                for n in range(LOADS_AT_ONCE):
                    i = first + group + n * groups
                    value = value_at(data, i, i < count)
                    largest = value if value > largest else largest
                put_max(data, group, largest)
                group = as_int32(group + thread_count())
            first += LOADS_AT_ONCE * groups

    return selector.math.jit(find_maxima)


def _band_guesser(
    selector: Selector,
) -> Callable[[RowData, Real, Real, float, bool, Real, OptionValues], tuple[Real, Real]]:
    """Return `guess_band(data, lower_bound, upper_bound, goal, is_weight, row_max, row)`.

    It counts the logits between the bounds in bins of equal width, with bin 0 at the top. It finds
    the bin in which they reach the goal, and returns `(low, high)`: that bin and its neighbours.

    A bin's weight is estimated from its count, as if all its logits lay at its middle. To add up
    the true weights with atomics would give sums that depend on the order in which those arrive.
    """
    team, math, arrays = selector.team, selector.math, selector.arrays
    jit, real, lowest = math.jit, math.real, math.lowest
    thread_index, thread_count = team.thread_index, team.thread_count
    sync, as_int32 = team.sync, team.as_int32
    histogram_address, get_count, put_count = arrays.histogram
    get_max = arrays.run_max.get
    weight = selector.weight
    zero, half, one, two = map(real, (0, 0.5, 1, 2))

    def bin_of(logit: Real, context: tuple[Real, Real, Real, Real]) -> int:
        lower_bound, upper_bound, bins_per_unit, last_bin = context
        number = (upper_bound - logit) * bins_per_unit
        number = number if number < last_bin else last_bin
        return int32(number if (logit >= lower_bound) & (logit <= upper_bound) else -one)

    def is_wanted(data: RowData, run: int, context: tuple[Real, Real, Real, Real]) -> bool:
        lower_bound = context[0]
        return get_max(data, run) >= lower_bound

    fill_histogram = run_pass(selector, jit(is_wanted), team.run_binner(jit(bin_of)))

    def amount_in_bin(
        data: RowData, i: int, context: tuple[Real, Real, bool, Real], row: OptionValues
    ) -> Real:
        upper_bound, width, is_weight, row_max = context
        weight_of_each = weight(upper_bound - (real(int32(i)) + half) * width, row_max, row)
        return real(get_count(data, i)) * (weight_of_each if is_weight else one)

    first_bin_past = item_finder(team, amount_in_bin)

    def guess_band(
        data: RowData,
        lower_bound: Real,
        upper_bound: Real,
        goal: float,
        is_weight: bool,
        row_max: Real,
        row: OptionValues,
    ) -> tuple[Real, Real]:
        bins = real(int32(data.bins))
        # Each bound is divided first, because their difference could overflow.
        width = upper_bound / bins - max(lower_bound, lowest) / bins
        i = thread_index()
        while i < data.bins:
            put_count(data, i, int32(0))
            i = as_int32(i + thread_count())
        histogram = histogram_address(data)
        fill_histogram(data, histogram, (lower_bound, upper_bound, one / width, bins - one), row)
        sync()

        context = upper_bound, width, is_weight, row_max
        goal_bin = real(first_bin_past(data, data.bins, zero, goal, context, row)[0])
        high = min(max(upper_bound - (goal_bin - one) * width, lower_bound), upper_bound)
        low = upper_bound - (goal_bin + two) * width if goal_bin + two < bins else lower_bound
        return min(max(low, lower_bound), high), high

    return jit(guess_band)
