"""The passes over a row's runs: summarising, sifting and reweighing.

Only the first reads the whole row. The others skip each run whose maximum is too low to matter.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from ..._operations.interface import OptionValues, Real
from ..._operations.logits import tempered_exp
from .arrays import RowData
from .scans import range_finder
from .team import Carried, Context, RowSummary, RunVisitor, Selector, int32


class Band(NamedTuple):
    """The logits from `low` to `high`, both included."""

    low: Real
    high: Real
    # Only `softmax_top_k` uses this, to break ties: a logit that equals `low` is outside the band
    # if its index is greater.
    last_index: int


class Sifted(NamedTuple):
    """What a sift has found above a band and inside it. Without `needs_weights`, weights are 0."""

    count_above: int
    count_inside: int
    weight_above: Real
    weight_inside: Real
    min_inside: Real
    max_inside: Real


class Appended(NamedTuple):
    """What a lane carries while it appends its elements of one run to the candidates."""

    position: int  # Where its next candidate goes.
    weight: Real
    min_inside: Real
    max_inside: Real


def summariser(selector: Selector) -> Callable[[RowData, OptionValues], RowSummary]:
    """Return `summarise(data, row)`, which reads the whole row.

    It fills `run_max` and `run_others`, with all the weights relative to the row's maximum.
    """
    team, arrays, jit = selector.team, selector.arrays, selector.math.jit
    thread_index, thread_count = team.thread_index, team.thread_count
    sync, as_int32 = team.sync, team.as_int32
    get_max = arrays.run_max.get
    get_others, put_others = arrays.run_others.get, arrays.run_others.put
    weight = selector.weight
    summarise_runs = team.run_summariser(arrays)
    sum_others = others_summer(selector)
    infinity = selector.math.real(np.inf)
    no_extremes = (-infinity, infinity)
    find_extremes = team.all_reducer(
        no_extremes, jit(lambda a, b: (max(a[0], b[0]), min(a[1], b[1])))
    )

    def summarise(data: RowData, row: OptionValues) -> RowSummary:
        summarise_runs(data, row)
        sync()
        row_max, lowest_run_max = no_extremes
        run = thread_index()
        while run < data.runs:
            run_max = get_max(data, run)
            row_max, lowest_run_max = max(row_max, run_max), min(lowest_run_max, run_max)
            run = as_int32(run + thread_count())
        row_max, lowest_run_max = find_extremes((row_max, lowest_run_max))

        run = thread_index()
        while run < data.runs:  # So far, each sum was relative to its own run's maximum.
            put_others(data, run, get_others(data, run) * weight(get_max(data, run), row_max, row))
            run = as_int32(run + thread_count())
        return RowSummary(
            max=row_max,
            sum_of_others=sum_others(data, -infinity, row_max, row),
            lowest_run_max=lowest_run_max,
        )

    return jit(summarise)


@cache
def others_summer(selector: Selector) -> Callable[[RowData, Real, Real, OptionValues], Real]:
    """Return `sum_others(data, threshold, row_max, row)`, which reads only the runs' summaries.

    It gives the weight of the runs whose maximum reaches the threshold, leaving out one element
    that is the row's maximum.
    """
    team, jit, real = selector.team, selector.math.jit, selector.math.real
    thread_index, thread_count, as_int32 = team.thread_index, team.thread_count, team.as_int32
    get_max, get_others = selector.arrays.run_max.get, selector.arrays.run_others.get
    weight = selector.weight
    zero, one = team.wide(0), team.wide(1)
    add_up = team.all_reducer((zero, zero), jit(lambda a, b: (a[0] + b[0], a[1] + b[1])))

    def sum_others(data: RowData, threshold: Real, row_max: Real, row: OptionValues) -> Real:
        others = maxima = zero  # `maxima` counts the runs whose maximum is the row's.
        run = thread_index()
        while run < data.runs:
            run_max = get_max(data, run)
            if run_max == row_max:
                others, maxima = others + get_others(data, run), maxima + one
            elif run_max >= threshold:
                others += get_others(data, run) + weight(run_max, row_max, row)
            run = as_int32(run + thread_count())
        others, maxima = add_up((others, maxima))
        return real(others + (maxima - one))

    return jit(sum_others)


def run_pass(
    selector: Selector,
    is_wanted: Callable[[RowData, int, Context], bool],
    visit: RunVisitor[Carried, Context],
) -> Callable[[RowData, Carried, Context, OptionValues], Carried]:
    """Return `go_over(data, carried, context, row)`, which visits some of the runs.

    It lists the runs for which `is_wanted(data, run, context)` is true, and deals those out to the
    lanes. Each thread returns its own `carried`. The list is made by a scan and not by atomics, so
    that a thread gets the same runs every time, and sums have repeatable bits.
    """
    team, jit = selector.team, selector.math.jit
    thread_index, thread_count = team.thread_index, team.thread_count
    sync, scan, wide, as_int32 = team.sync, team.scan, team.wide, team.as_int32
    lanes_log2, items_per_warp = team.lanes.bit_length() - 1, team.items_per_warp
    own_range = range_finder(team)
    get_to_read, put_to_read = selector.arrays.to_read.get, selector.arrays.to_read.put

    @jit
    def list_runs(data: RowData, context: Context) -> int:
        """Fill `to_read`, and return the number of runs in it."""
        first, end = own_range(data.runs)
        own = as_int32(0)
        for run in range(first, end):
            own = as_int32(own + is_wanted(data, run, context))
        before, total = scan(wide(int32(own)))
        position = as_int32(int32(before))
        for run in range(first, end):
            if is_wanted(data, run, context):
                put_to_read(data, position, int32(run))
                position = as_int32(position + 1)
        sync()
        return as_int32(int32(total))

    def go_over(data: RowData, carried: Carried, context: Context, row: OptionValues) -> Carried:
        count = list_runs(data, context)
        position = as_int32(thread_index() >> lanes_log2)
        # A warp goes on while its first run exists, since a shuffle needs all of its lanes.
        while as_int32(position & -items_per_warp) < count:
            run = as_int32(get_to_read(data, min(position, count - 1)))
            carried = visit(data, run, position < count, carried, context, row)
            position = as_int32(position + (thread_count() >> lanes_log2))
        return carried

    return jit(go_over)


@cache
def sifter(selector: Selector) -> Callable[[RowData, Band, Real, OptionValues], Sifted]:
    """Return `sift(data, band, row_max, row)`, which reads the runs that reach a band.

    It counts and weighs the logits above the band and inside it. Those inside become the
    candidates, in no fixed order, as far as the arrays have room.

    It also leaves a note about each run that it has read, which saves a later step a pass:

    - For `softmax_top_k`, `run_inside` is the number of the run's logits inside the band.
    - For a draw, `run_others` no longer includes the logits below the band, which the filters will
      drop. The fate of those inside it is still open, so a run that has any gets NaN, which tells
      `reweigher` to read it again.
    """
    team, math, arrays = selector.team, selector.math, selector.arrays
    jit, real, wide = math.jit, math.real, team.wide
    thread_index, atomic_add = team.thread_index, team.atomic_add
    sum_over_lanes, lanes = team.sum_over_lanes, team.lanes
    needs_weights, picks = selector.needs_weights, selector.picks
    draws = selector.fusion.has("uniform")
    exp_t = tempered_exp(math, selector.fusion)
    weight, max_candidates = selector.weight, selector.max_candidates
    get_max = arrays.run_max.get
    put_others, put_inside = arrays.run_others.put, arrays.run_inside.put
    put_logit, put_index = arrays.logits.put, arrays.indices.put
    counter_address, put_counter = arrays.counter.address, arrays.counter.put
    zero, one, nan, infinity = map(real, (0, 1, np.nan, np.inf))
    nothing = Sifted(
        count_above=int32(0),
        count_inside=int32(0),
        weight_above=wide(0),
        weight_inside=wide(0),
        min_inside=infinity,
        max_inside=-infinity,
    )

    @jit
    def is_inside(logit: Real, index: int, band: Band) -> bool:
        loses_tie = picks and (logit == band.low) & (index > band.last_index)
        return (logit >= band.low) & (logit <= band.high) & (not loses_tie)

    def terms(
        logit: Real, index: int, context: tuple[Band, Real, Real], row: OptionValues
    ) -> tuple[Real, Real, Real, Real]:
        """Return an element's part in the four sums that `visit` unpacks."""
        band, row_max, run_max = context
        is_above = logit > band.high
        term = exp_t(logit - row_max, row) if needs_weights else zero
        return (
            one if is_above else zero,
            one if is_inside(logit, index, band) else zero,
            one if needs_weights and logit == run_max else zero,
            term if is_above & (logit < run_max) else zero,
        )

    def append(
        so_far: Appended,
        logit: Real,
        index: int,
        context: tuple[RowData, Band, Real],
        row: OptionValues,
    ) -> Appended:
        data, band, row_max = context
        position, total, min_inside, max_inside = so_far
        if not is_inside(logit, index, band):
            return so_far
        if position < max_candidates:
            put_logit(data, position, logit)
            put_index(data, position, index)
        term = exp_t(logit - row_max, row) if needs_weights else zero
        return Appended(
            position=int32(position + 1),
            weight=total + term,
            min_inside=min(min_inside, logit),
            max_inside=max(max_inside, logit),
        )

    zeros = (zero, zero, zero, zero)  # The counts are reals too. They are small, and so exact.
    sum_run = team.run_summer(zeros, jit(terms))
    append_run = team.run_walker(jit(append))

    def is_wanted(data: RowData, run: int, context: tuple[Band, Real]) -> bool:
        band, run_max = context[0], get_max(data, run)
        loses_tie = picks and (run_max == band.low) & (run * data.run_length > band.last_index)
        return (run_max >= band.low) & (not loses_tie)

    def visit(
        data: RowData,
        run: int,
        is_active: bool,
        so_far: Sifted,
        context: tuple[Band, Real],
        row: OptionValues,
    ) -> Sifted:
        band, row_max = context
        run_max = get_max(data, run)
        # Three counts of this lane's logits: above the band, inside it, and equal to the run's
        # maximum. Then the weight of those that are above the band but below that maximum.
        above, inside, maxima, weight_below_max = sum_run(
            data, run, is_active, zeros, (band, row_max, run_max), row
        )

        # A lane that has candidates reserves room for all with one atomic, and reads them again.
        min_inside, max_inside = so_far.min_inside, so_far.max_inside
        appended = Appended(int32(0), wide(0), min_inside, max_inside)
        if inside > zero:
            position = atomic_add(counter_address(data), int32(inside))
            appended = Appended(position, wide(0), min_inside, max_inside)
            # If the arrays are full and the band is a single value, that would tell nothing new.
            if (position < max_candidates) | (band.low < band.high):
                appended = append_run(data, run, True, appended, (data, band, row_max), row)

        weight_of_max = weight(run_max, row_max, row) if needs_weights else zero
        maxima_above = maxima if run_max > band.high else zero
        if picks:
            run_inside = sum_over_lanes(inside)
            if is_active & (thread_index() & (lanes - 1) == 0):
                put_inside(data, run, run_inside)
        elif draws:
            run_others = sum_over_lanes(nan if inside > zero else weight_below_max)
            run_others += (sum_over_lanes(maxima_above) - one) * weight_of_max
            if is_active & (thread_index() & (lanes - 1) == 0):
                put_others(data, run, run_others)
        return Sifted(
            count_above=int32(so_far.count_above + int32(above)),
            count_inside=int32(so_far.count_inside + int32(inside)),
            weight_above=so_far.weight_above + (weight_below_max + maxima_above * weight_of_max),
            weight_inside=so_far.weight_inside + appended.weight,
            min_inside=appended.min_inside,
            max_inside=appended.max_inside,
        )

    def merge(a: Sifted, b: Sifted) -> Sifted:
        return Sifted(
            count_above=int32(a.count_above + b.count_above),
            count_inside=int32(a.count_inside + b.count_inside),
            weight_above=a.weight_above + b.weight_above,
            weight_inside=a.weight_inside + b.weight_inside,
            min_inside=min(a.min_inside, b.min_inside),
            max_inside=max(a.max_inside, b.max_inside),
        )

    go_over = run_pass(selector, jit(is_wanted), jit(visit))
    all_reduce = team.all_reducer(nothing, jit(merge))

    def sift(data: RowData, band: Band, row_max: Real, row: OptionValues) -> Sifted:
        if thread_index() == 0:
            put_counter(data, 0, int32(0))
        found = all_reduce(go_over(data, nothing, (band, row_max), row))
        if needs_weights and band.low == band.high:  # `visit` may not have weighed all the ties.
            weight_of_ties = wide(found.count_inside) * weight(band.low, row_max, row)
            return Sifted(
                count_above=found.count_above,
                count_inside=found.count_inside,
                weight_above=found.weight_above,
                weight_inside=weight_of_ties,
                min_inside=found.min_inside,
                max_inside=found.max_inside,
            )
        return found

    return jit(sift)


def reweigher(selector: Selector) -> Callable[[RowData, Real, bool, Real, OptionValues], None]:
    """Return `reweigh(data, threshold, reads_all, row_max, row)`, which prepares a filtered draw.

    It takes the logits below the threshold out of `run_others`. With `reads_all` it reads every run
    that reaches the threshold, and otherwise only those of them that a sift has marked with NaN.
    """
    team, math, arrays = selector.team, selector.math, selector.arrays
    thread_index, sync = team.thread_index, team.sync
    sum_over_lanes, lanes = team.sum_over_lanes, team.lanes
    exp_t = tempered_exp(math, selector.fusion)
    get_max = arrays.run_max.get
    get_others, put_others = arrays.run_others.get, arrays.run_others.put
    zero, one = math.real(0), math.real(1)

    def terms(
        logit: Real, index: int, context: tuple[Real, Real, Real], row: OptionValues
    ) -> tuple[Real, Real]:
        threshold, row_max, run_max = context
        is_kept_below_max = (logit >= threshold) & (logit < run_max)
        term = exp_t(logit - row_max, row)
        return term if is_kept_below_max else zero, one if logit == run_max else zero

    sum_run = team.run_summer((zero, zero), math.jit(terms))

    def is_wanted(data: RowData, run: int, context: tuple[Real, bool, Real]) -> bool:
        threshold, reads_all, _ = context
        others = get_others(data, run)
        return (get_max(data, run) >= threshold) & (reads_all | (others != others))

    def visit(
        data: RowData,
        run: int,
        is_active: bool,
        carried: None,
        context: tuple[Real, bool, Real],
        row: OptionValues,
    ) -> None:
        threshold, _, row_max = context
        run_max = get_max(data, run)
        weight_below_max, maxima = sum_run(
            data, run, is_active, (zero, zero), (threshold, row_max, run_max), row
        )
        weight_of_ties = (sum_over_lanes(maxima) - one) * exp_t(run_max - row_max, row)
        run_others = sum_over_lanes(weight_below_max) + weight_of_ties
        if is_active & (thread_index() & (lanes - 1) == 0):
            put_others(data, run, run_others)

    go_over = run_pass(selector, math.jit(is_wanted), math.jit(visit))

    def reweigh(
        data: RowData, threshold: Real, reads_all: bool, row_max: Real, row: OptionValues
    ) -> None:
        go_over(data, None, (threshold, reads_all, row_max), row)
        sync()

    return math.jit(reweigh)
