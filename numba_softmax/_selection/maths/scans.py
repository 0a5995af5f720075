"""Scans over a list of items, which may be runs, elements, bins or candidates.

Each thread takes a contiguous range of the items. It adds up its own, learns from the team's `scan`
what the threads before it have, and then goes through its own again with that as a start.
"""

from collections.abc import Callable
from functools import cache

from ..._operations.interface import OptionValues, Real
from ..._options.ranges import MAX_SELECTION_LENGTH
from .arrays import RowData
from .team import Context, Team, int32

# `weight_of(data, i, context, row)` gives the weight of item `i`, which is never negative.
ItemWeight = Callable[[RowData, int, Context, OptionValues], Real]
Offer = tuple[int, int, Real]  # A thread's answer in `first_past`: (priority, item, rest).


@cache
def range_finder(team: Team) -> Callable[[int], tuple[int, int]]:
    """Return `own_range(count)`, which gives `(first, end)`: this thread's among `count` items."""
    thread_index, thread_count, as_int32 = team.thread_index, team.thread_count, team.as_int32

    def own_range(count: int) -> tuple[int, int]:
        # Try 0, 1, 2, 4 and so on. The answer is mostly 1, and a GPU divides slowly.
        per_thread = as_int32(0)
        while per_thread * thread_count() < count:
            per_thread = as_int32(2 * per_thread + (per_thread == 0))
        first = as_int32(min(thread_index() * per_thread, count))
        return first, as_int32(min(first + per_thread, count))

    return team.math.jit(own_range)


def item_finder(
    team: Team, weight_of: ItemWeight[Context]
) -> Callable[[RowData, int, Real, Real, Context, OptionValues], tuple[int, Real]]:
    """Return `first_past(data, count, fraction, goal, context, row)`, which gives `(item, rest)`.

    `item` is the first of `count` items whose running weight exceeds `goal + fraction * total`,
    where `total` is the weight of them all. `rest` is what the items before it leave of that
    amount. If rounding lets no item exceed it, `item` is the last one that has any weight.
    """
    jit, wide, scan, as_int32 = team.math.jit, team.wide, team.scan, team.as_int32
    own_range = range_finder(team)
    weight_of = jit(weight_of)
    zero = wide(0)
    no_offer: Offer = (int32(MAX_SELECTION_LENGTH), int32(0), zero)

    def better(a: Offer, b: Offer) -> Offer:
        return a if a[0] <= b[0] else b

    best_of_all = team.all_reducer(no_offer, jit(better))

    def first_past(
        data: RowData, count: int, fraction: Real, goal: Real, context: Context, row: OptionValues
    ) -> tuple[int, Real]:
        first, end = own_range(count)
        own = zero
        for i in range(first, end):
            own += weight_of(data, i, context, row)
        before, total = scan(own)
        goal = wide(goal) + wide(fraction) * total
        offer = no_offer
        for i in range(first, end):
            weight = weight_of(data, i, context, row)
            is_past = before + weight > goal
            if weight > zero:
                # The lowest priority number wins. Items past the goal come first, in rising order.
                # The others come after them, in falling order.
                priority = int32(i if is_past else 2 * count - i)
                offer = priority, int32(i), max(goal - before, zero)
                if is_past:
                    break
            before += weight
        _, item, rest = best_of_all(offer)
        return as_int32(item), rest

    return jit(first_past)


def element_finder(
    team: Team,
    weight_of_run: ItemWeight[Context],
    weight_of_logit: Callable[[Real, Context, OptionValues], Real],
) -> Callable[[RowData, Real, Real, Context, OptionValues], int]:
    """Return `find(data, fraction, goal, context, row)`: `first_past` over the row's elements.

    It finds the run first, and then reads only that run to find the element's index. A run's weight
    must be the sum of its elements' `weight_of_logit(logit, context, row)`, a compiled function.
    """
    logit_at = team.logit_at
    zero = team.math.real(0)

    def weight_of_element(
        data: RowData, i: int, begin_and_context: tuple[int, Context], row: OptionValues
    ) -> Real:
        begin, context = begin_and_context
        return weight_of_logit(logit_at(data, begin + i, True), context, row)

    first_run_past = item_finder(team, weight_of_run)
    first_element_past = item_finder(team, weight_of_element)

    def find(data: RowData, fraction: Real, goal: Real, context: Context, row: OptionValues) -> int:
        run, rest = first_run_past(data, data.runs, fraction, goal, context, row)
        begin = run * data.run_length
        count = min(data.run_length, data.length - begin)
        return begin + first_element_past(data, count, zero, rest, (begin, context), row)[0]

    return team.math.jit(find)
