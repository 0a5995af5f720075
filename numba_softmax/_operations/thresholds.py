"""Top-k, top-p and min-p. Each keeps the logits from some threshold up, and that needs no sort.

Min-p's threshold is a formula. The other two are searched for: each round counts, or weighs, the
logits above three pivots, and so cuts the range that holds the threshold into quarters.

The range is one of *keys*, a float's bits as an integer that sorts like the float. So the search
ends on an exact threshold after at most `VALUE_ROUNDS` rounds and half as many as a key has bits.
It mostly ends far sooner, when one logit is left in the range, or when no number that the row
could hold lies inside it: bfloat16 logits, even widened, have 16 low bits that are all 0.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .fusion import Fusion
from .interface import Function, Math, OptionValues, Real
from .logits import temperature_divider, tempered_exp
from .search import MAX_LENGTH, Numbers, RowData, Sweeper, Window, int32, int64

# Half of all keys belong to numbers between -2 and 2, and most of those to tiny ones. So the first
# rounds space their pivots evenly by value, over at most `VALUE_SPAN` below the top of the range.
VALUE_ROUNDS = 6
VALUE_SPAN = 16


class Extremes(NamedTuple):
    """What a search learns of the whole row in its first sweep."""

    max: Real
    key_step: int  # A power of two that divides every key in the row.
    has_nan: bool


class KeptSums(NamedTuple):
    """Of the logits from a threshold up."""

    elements: int
    sum_of_others: Real  # Of exp(logit - max), over all but one element that is the maximum.


class KeyRange(NamedTuple):
    """The logits from `low` up reach the search's goal, and those from `high` up do not."""

    low: int
    high: int
    from_low: int  # How many those are.
    from_high: int


def extremes_finder(math: Math, sweeper: Sweeper) -> Function:
    """Return `find_extremes(data, row) -> Extremes`."""
    real = math.real
    integer = _integer_like(math)
    max_step = integer(1 << math.limits.nmant)  # The keys of 0 and of infinity are multiples of it.
    neg_inf = real(-np.inf)

    def terms(logit: Real, index: int, question: None, row: OptionValues) -> Numbers:
        bits = real(logit).view(integer) | max_step  # type: ignore[attr-defined]
        is_nan = logit != logit
        return neg_inf if is_nan else logit, bits | -bits, is_nan  # Minus the lowest bit that is 1.

    sweep = sweeper.maxima((neg_inf, -max_step, int32(0)), math.jit(terms))

    def find_extremes(data: RowData, row: OptionValues) -> Extremes:
        row_max, minus_step, has_nan = sweep(data, Window(neg_inf, 0, MAX_LENGTH), None, row)
        return Extremes(row_max, -int64(minus_step), has_nan != 0)

    return math.jit(find_extremes)


def kept_summer(math: Math, fusion: Fusion, sweeper: Sweeper) -> Function:
    """Return `sum_kept(data, threshold, max, row) -> KeptSums`."""
    real = math.real
    exp_t = tempered_exp(math, fusion)
    zero = real(0)

    def terms(logit: Real, index: int, question: tuple[Real, Real], row: OptionValues) -> Numbers:
        threshold, row_max = question
        term = exp_t(logit - row_max, row)
        is_kept = logit >= threshold
        return is_kept, logit == row_max, term if is_kept & (logit < row_max) else zero

    sweep = sweeper.sums((int32(0), int32(0), zero), math.jit(terms))

    def sum_kept(data: RowData, threshold: Real, row_max: Real, row: OptionValues) -> KeptSums:
        window = Window(threshold, 0, MAX_LENGTH)
        elements, ties, below_max = sweep(data, window, (threshold, row_max), row)
        return KeptSums(elements, below_max + real(ties - 1))

    return math.jit(sum_kept)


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


def threshold_finder(math: Math, fusion: Fusion, sweeper: Sweeper, sum_kept: Function) -> Function:
    """Return `threshold(data, extremes, row)`, the lowest logit that the call's filters keep.

    The row's maximum must be finite.
    """
    log = math.log
    has_top_k = fusion.has("top_k")
    has_top_p = fusion.has("top_p")
    has_min_p = fusion.has("min_p")
    lowest = math.lowest
    zero = math.real(0)
    one = math.real(1)
    count_visible = sweeper.sums(
        (int32(0),), math.jit(lambda logit, index, question, row: (logit >= lowest,))
    )
    search_counts = _threshold_search(math, fusion, sweeper, by_weight=False)
    search_weights = _threshold_search(math, fusion, sweeper, by_weight=True)
    lowest_within = gap_threshold(math, fusion)

    def find_threshold(data: RowData, extremes: Extremes, row: OptionValues) -> Real:
        threshold = lowest
        if has_top_k and row.top_k > 0:
            (visible,) = count_visible(data, Window(lowest, 0, MAX_LENGTH), None, row)
            if row.top_k < visible:
                threshold = search_counts(data, extremes, lowest, visible, int(row.top_k), row)
        if has_top_p and row.top_p < one:
            kept = sum_kept(data, threshold, extremes.max, row)
            goal = row.top_p * (one + kept.sum_of_others)
            threshold = search_weights(data, extremes, threshold, kept.elements, goal, row)
        if has_min_p and row.min_p > zero:
            threshold = max(threshold, lowest_within(extremes.max, log(row.min_p), row))
        return threshold

    return math.jit(find_threshold)


def gap_threshold(math: Math, fusion: Fusion) -> Function:
    """Return `lowest_within(max, log_share, row)`: the lowest logit whose probability is at least
    `exp(log_share)` times the maximum's."""
    multiply = math.multiply
    to_key, from_key = _key_converters(math)
    has_temperature = fusion.has("temperature")

    def lowest_within(row_max: Real, log_share: Real, row: OptionValues) -> Real:
        gap = multiply(log_share, row.temperature) if has_temperature else log_share
        threshold = row_max + gap
        was_rounded_down = threshold - row_max < gap
        return from_key(to_key(threshold) + 1) if was_rounded_down else threshold

    return math.jit(lowest_within)


def _threshold_search(math: Math, fusion: Fusion, sweeper: Sweeper, *, by_weight: bool) -> Function:
    """Return `search(data, extremes, floor, count, goal, row)`, for `count` logits from `floor` up.

    It gives a threshold that keeps the fewest of them whose number, or weight, reaches `goal`.
    """
    exp_t = tempered_exp(math, fusion)
    to_key, from_key = _key_converters(math)
    choose_pivots = _pivot_chooser(math)
    zero = math.real(0)
    with_weights = weigher(math)

    def terms(logit: Real, index: int, question: tuple[Real, ...], row: OptionValues) -> Numbers:
        first, second, third, row_max = question
        counts = logit >= first, logit >= second, logit >= third
        if by_weight:
            term = exp_t(logit - row_max, row)
            return with_weights(counts, term)
        return counts

    sweep = sweeper.sums((int32(0),) * 3 + (zero,) * 3 * by_weight, math.jit(terms))

    @math.jit
    def narrow(keys: KeyRange, pivot: int, count: int, reaches_goal: bool) -> KeyRange:
        if pivot >= keys.high:  # A lower pivot has fallen short already.
            return keys
        if reaches_goal:
            return KeyRange(pivot, keys.high, int64(count), keys.from_high)
        return KeyRange(keys.low, pivot, keys.from_low, int64(count))

    def search(
        data: RowData, extremes: Extremes, floor: Real, count: int, goal: Real, row: OptionValues
    ) -> Real:
        step = extremes.key_step
        low = (to_key(floor) + step - 1) & -step  # Rounded up to a multiple of `step`.
        keys = KeyRange(low, to_key(extremes.max) + step, int64(count), int64(0))
        rounds = 0
        while keys.low + step < keys.high and keys.from_low - keys.from_high > 1:
            first, second, third = choose_pivots(keys, step, rounds < VALUE_ROUNDS)
            question = from_key(first), from_key(second), from_key(third), extremes.max
            sums = sweep(data, Window(question[0], 0, MAX_LENGTH), question, row)
            measures = sums[-3:]  # The weights, or else the counts.
            keys = narrow(keys, first, sums[0], measures[0] >= goal)
            keys = narrow(keys, second, sums[1], measures[1] >= goal)
            keys = narrow(keys, third, sums[2], measures[2] >= goal)
            rounds += 1
            if not by_weight and keys.from_low == goal:
                break
        return from_key(keys.low)

    return math.jit(search)


@cache
def weigher(math: Math) -> Function:
    """Return the function from an element's three counts, each 0 or 1, to those and its weights."""
    zero = math.real(0)

    def with_weights(counts: tuple[bool, bool, bool], weight: Real) -> Numbers:
        first, second, third = counts
        return (
            first,
            second,
            third,
            weight if first else zero,
            weight if second else zero,
            weight if third else zero,
        )

    return math.jit(with_weights)


@cache
def _pivot_chooser(math: Math) -> Function:
    """Return `choose(keys, step, by_value)`: three rising multiples of `step` inside the range."""
    real = math.real
    to_key, from_key = _key_converters(math)
    huge = real(float(math.limits.max))
    span = real(VALUE_SPAN)
    quarter = real(0.25)

    @math.jit
    def middle(a: int, b: int) -> int:
        return (a >> 1) + (b >> 1)  # The sum of two float64 keys could overflow.

    @math.jit
    def inside(key: int, keys: KeyRange, step: int) -> int:
        return min(max(key & -step, keys.low + step), keys.high - step)

    def choose(keys: KeyRange, step: int, by_value: bool) -> tuple[int, int, int]:
        if by_value:
            top = min(from_key(keys.high), huge)
            spacing = quarter * min(top - from_key(keys.low), span)
            third = to_key(top - spacing)
            second = to_key(top - spacing - spacing)
            first = to_key(top - spacing - spacing - spacing)
        else:
            second = middle(keys.low, keys.high)
            first = middle(keys.low, second)
            third = middle(second, keys.high)
        return inside(first, keys, step), inside(second, keys, step), inside(third, keys, step)

    return math.jit(choose)


@cache
def _key_converters(math: Math) -> tuple[Function, Function]:
    """Return the functions from a float to its key, an int64, and back. Both zeros have key 0."""
    real = math.real
    integer = _integer_like(math)
    zero = real(0)

    def to_key(value: Real) -> int:
        size = int64(real(abs(value)).view(integer))  # type: ignore[attr-defined]
        return -size if value < zero else size

    def from_key(key: int) -> Real:
        size: Real = integer(abs(key)).view(real)
        return -size if key < 0 else size

    return math.jit(to_key), math.jit(from_key)


def _integer_like(math: Math) -> Any:
    return int32 if math.limits.bits == 32 else int64
