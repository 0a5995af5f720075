"""Sorting the candidates, and the loop that gives each candidate a few lanes to work on it."""

from collections.abc import Callable
from functools import cache

from ..._operations.interface import OptionValues, Real
from .arrays import Array, RowData
from .team import Carried, Context, Selector, Team, int32

Candidate = tuple[Real, int]  # Its logit, and its index in the row.


def candidate_pass(
    team: Team,
    partial_sum: Callable[[RowData, int, int, Context, OptionValues | None], Real],
    use_sum: Callable[[RowData, int, Real, Carried, Context], Carried],
) -> Callable[[RowData, int, Carried, Context, OptionValues | None], Carried]:
    """Return `go_over(data, count, carried, context, row)`, which works out a sum for each one.

    The lanes that share candidate `i` each compute `partial_sum(data, i, count, context, row)`.
    The first of them gets the total, and sets `carried = use_sum(data, i, total, carried,
    context)`. Each thread returns its own `carried`.
    """
    jit, as_int32 = team.math.jit, team.as_int32
    thread_index, thread_count = team.thread_index, team.thread_count
    lanes, items_per_warp, sum_over_lanes = team.lanes, team.items_per_warp, team.sum_over_lanes
    lanes_log2 = lanes.bit_length() - 1
    partial_sum, use_sum = jit(partial_sum), jit(use_sum)

    def go_over(
        data: RowData, count: int, carried: Carried, context: Context, row: OptionValues | None
    ) -> Carried:
        i = as_int32(thread_index() >> lanes_log2)
        # A warp goes on while its first candidate exists, since a shuffle needs all of its lanes.
        while as_int32(i & -items_per_warp) < count:
            of_lane = partial_sum(data, as_int32(min(i, count - 1)), count, context, row)
            total = sum_over_lanes(of_lane)
            if (i < count) & (thread_index() & (lanes - 1) == 0):
                carried = use_sum(data, i, total, carried, context)
            i = as_int32(i + (thread_count() >> lanes_log2))
        return carried

    return jit(go_over)


@cache
def sorter(selector: Selector) -> Callable[[RowData, int], None]:
    """Return `sort(data, count)`, which orders candidates by falling logit, then by rising index.

    A candidate's position in the result is the number of candidates that go before it. The sort
    counts those in two passes, and so needs two barriers where a sorting network needs dozens:

    1. It cuts the list into *sublists*, and sorts each by comparing every pair in it.
    2. For each candidate, a binary search of every sorted sublist counts those that go before it.
    """
    team, arrays, jit, real = selector.team, selector.arrays, selector.math.jit, selector.math.real
    thread_index, sync, as_int32 = team.thread_index, team.sync, team.as_int32
    lanes, sublist_length = team.lanes, team.sublist_length
    zero, one = real(0), real(1)

    def reader(logits: Array, indices: Array) -> Callable[[RowData, int], Candidate]:
        get_logit, get_index = logits.get, indices.get
        return jit(lambda data, i: (get_logit(data, i), get_index(data, i)))

    def mover(
        read: Callable[[RowData, int], Candidate], to_logits: Array, to_indices: Array
    ) -> Callable[[RowData, int, Real, None, None], None]:
        put_logit, put_index = to_logits.put, to_indices.put

        def move(data: RowData, i: int, position: Real, carried: None, context: None) -> None:
            logit, index = read(data, i)
            put_logit(data, int32(position), logit)
            put_index(data, int32(position), index)

        return move

    read_unsorted = reader(arrays.logits, arrays.indices)
    read_spare = reader(arrays.spare_logits, arrays.spare_indices)

    @jit
    def goes_before(a: Candidate, b: Candidate) -> bool:
        return (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))

    def one_if_before(j: int, data: RowData, own: Candidate) -> Real:
        return one if goes_before(read_unsorted(data, j), own) else zero

    count_before = team.range_summer(jit(one_if_before))

    # The next two return one lane's part of a position. What must be counted once is lane 0's.

    def position_by_sublist(
        data: RowData, i: int, count: int, context: None, row: OptionValues | None
    ) -> Real:
        first = as_int32(i & -sublist_length)
        end = as_int32(min(first + sublist_length, count))
        before = count_before(first, end, data, read_unsorted(data, i))
        return before + (zero if thread_index() & (lanes - 1) else real(int32(first)))

    def final_position(
        data: RowData, i: int, count: int, context: None, row: OptionValues | None
    ) -> Real:
        lane = thread_index() & (lanes - 1)
        if count <= sublist_length:  # There is only one sublist, which is sorted already.
            return zero if lane else real(int32(i))
        own, before, first = read_spare(data, i), as_int32(0), as_int32(lane * sublist_length)
        while first < count:  # The lanes take the sublists in turn.
            end, step = first, sublist_length  # All in `range(first, end)` go before `own`.
            while step:
                last = as_int32(min(end + step, first + sublist_length, count) - 1)
                end = as_int32(last + 1) if goes_before(read_spare(data, last), own) else end
                step >>= 1
            before, first = as_int32(before + end - first), as_int32(first + lanes * sublist_length)
        return real(int32(before))

    to_spare = mover(read_unsorted, arrays.spare_logits, arrays.spare_indices)
    from_spare = mover(read_spare, arrays.logits, arrays.indices)
    sort_sublists = candidate_pass(team, position_by_sublist, to_spare)
    merge_sublists = candidate_pass(team, final_position, from_spare)

    def sort(data: RowData, count: int) -> None:
        sort_sublists(data, count, None, None, None)
        sync()
        merge_sublists(data, count, None, None, None)
        sync()

    return jit(sort)
