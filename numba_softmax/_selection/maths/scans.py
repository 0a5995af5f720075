"""A team's scans and its sort. In a scan, each thread takes a contiguous share of the items."""

from functools import cache
from typing import Any

from ..._operations.interface import Function, OptionValues, Real
from .team import MAX_LENGTH, Array, Arrays, Numbers, RowData, Team, int32


@cache
def share_finder(team: Team) -> Function:
    """Return `own_share(count)`, which gives the first of this thread's items, and their end."""
    thread, threads, as_int32 = team.thread, team.threads, team.as_int32

    def own_share(count: int) -> tuple[int, int]:
        each = as_int32(0)
        while each * threads() < count:  # It is mostly 1, and a GPU divides slowly.
            each = as_int32(2 * each + (each == 0))
        first = as_int32(min(thread() * each, count))
        return first, as_int32(min(first + each, count))

    return team.math.jit(own_share)


def goal_finder(team: Team, weight_of: Function) -> Function:
    """Return `first_past(data, count, share, goal, given, row)`.

    Item `i` of `count` weighs `weight_of(data, i, given, row)`. It gives the first whose running
    weight exceeds `goal` plus `share` of the total, and what was left of that on reaching the item.
    Where rounding leaves that out of reach, it gives the last that weighs anything.
    """
    jit, wide, scan, as_int32 = team.math.jit, team.wide, team.scan, team.as_int32
    own_share = share_finder(team)
    weight_of = jit(weight_of)
    zero = wide(0)
    # Items that pass rank by their number, and the others after them, in reverse.
    none = (int32(MAX_LENGTH), int32(0), zero)

    def lower_rank(a: Numbers, b: Numbers) -> Numbers:
        return a if a[0] <= b[0] else b

    find_best = team.all_reducer(none, jit(lower_rank))

    def first_past(
        data: RowData, count: int, share: Real, goal: Real, given: Any, row: OptionValues
    ) -> tuple[int, Real]:
        first, end = own_share(count)
        own = zero
        for i in range(first, end):
            own += weight_of(data, i, given, row)
        before, total = scan(own)
        goal = wide(goal) + wide(share) * total
        best = none
        for i in range(first, end):
            weight = weight_of(data, i, given, row)
            passes = before + weight > goal
            if weight > zero:
                best = int32(i if passes else 2 * count - i), int32(i), max(goal - before, zero)
                if passes:
                    break
            before += weight
        _, item, rest = find_best(best)
        return as_int32(item), rest

    return jit(first_past)


def for_each(team: Team, measure: Function, use: Function) -> Function:
    """Return `go_over(data, count, state, given, row)`, which gives each item some lanes.

    They add up their `measure(data, i, count, given, row)`, a real. One of them then takes
    `state = use(data, i, the sum, state, given)`.
    """
    jit, thread, threads, as_int32 = team.math.jit, team.thread, team.threads, team.as_int32
    lanes, runs_at_once, sum_over_lanes = team.lanes, team.runs_at_once, team.sum_over_lanes
    lanes_log2 = lanes.bit_length() - 1
    measure, use = jit(measure), jit(use)

    def go_over(data: RowData, count: int, state: Any, given: Any, row: OptionValues) -> Any:
        i = as_int32(thread() >> lanes_log2)
        while as_int32(i & -runs_at_once) < count:  # The same for a whole warp, as shuffles need.
            total = sum_over_lanes(measure(data, as_int32(min(i, count - 1)), count, given, row))
            if (i < count) & (thread() & (lanes - 1) == 0):
                state = use(data, i, total, state, given)
            i = as_int32(i + (threads() >> lanes_log2))
        return state

    return jit(go_over)


@cache
def sorter(team: Team, arrays: Arrays) -> Function:
    """Return `sort(data, count)`, which orders candidates by falling logit, then by rising index.

    A candidate's place is the number that go before it. It counts those in its own chunk, and once
    the chunks are sorted, finds them in the others by binary searches. That takes two barriers,
    where a sorting network takes dozens.
    """
    jit, real, thread, sync, as_int32 = (
        team.math.jit,
        team.math.real,
        team.thread,
        team.sync,
        team.as_int32,
    )
    lanes, chunk = team.lanes, team.chunk
    zero, one = real(0), real(1)

    def item_reader(logits: Array, indices: Array) -> Function:
        get_logit, get_index = logits.get, indices.get
        return jit(lambda data, i: (get_logit(data, i), get_index(data, i)))

    def mover(item: Function, logits: Array, indices: Array) -> Function:
        put_logit, put_index = logits.put, indices.put

        def move(data: RowData, i: int, place: Real, state: None, given: None) -> None:
            logit, index = item(data, i)
            put_logit(data, int32(place), logit)
            put_index(data, int32(place), index)

        return move

    found = item_reader(arrays.logits, arrays.indices)
    in_chunks = item_reader(arrays.spare_logits, arrays.spare_indices)
    goes_before: Function = jit(lambda a, b: (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1])))
    count_before = team.lane_summer(
        jit(lambda j, data, own: one if goes_before(found(data, j), own) else zero)
    )

    def place_in_chunk(data: RowData, i: int, count: int, given: None, row: None) -> Real:
        first = as_int32(i & -chunk)
        before = count_before(first, as_int32(min(first + chunk, count)), data, found(data, i))
        return before + (zero if thread() & (lanes - 1) else real(int32(first)))

    def place_in_all(data: RowData, i: int, count: int, given: None, row: None) -> Real:
        lane = thread() & (lanes - 1)
        if count <= chunk:
            return zero if lane else real(int32(i))
        own, before, first = in_chunks(data, i), as_int32(0), as_int32(lane * chunk)
        while first < count:
            end, step = first, chunk  # All from `first` up to `end` go before.
            while step:
                last = as_int32(min(end + step, first + chunk, count) - 1)
                end = as_int32(last + 1) if goes_before(in_chunks(data, last), own) else end
                step >>= 1
            before, first = as_int32(before + end - first), as_int32(first + lanes * chunk)
        return real(int32(before))

    spare = arrays.spare_logits, arrays.spare_indices
    sort_chunks = for_each(team, place_in_chunk, mover(found, *spare))
    merge_chunks = for_each(team, place_in_all, mover(in_chunks, arrays.logits, arrays.indices))

    def sort(data: RowData, count: int) -> None:
        sort_chunks(data, count, None, None, None)
        sync()
        merge_chunks(data, count, None, None, None)
        sync()

    return jit(sort)
