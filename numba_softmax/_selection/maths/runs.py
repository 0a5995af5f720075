"""Passes over a row's runs. Each reads only those whose maximum is high enough to matter.

An element's *weight* is `exp((logit - max) / temperature)`.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..._operations.fusion import Fusion
from ..._operations.interface import Function, Math, OptionValues, Real
from ..._operations.logits import tempered_exp
from .scans import share_finder
from .team import Arrays, Numbers, RowData, Shortcuts, Team, arrays_of, int32, room_for


class Selector(NamedTuple):
    """What the parts of one operation are made from."""

    team: Team
    fusion: Fusion
    weighs: bool  # Whether it needs any weights after the summaries.
    picks: bool = False

    @property
    def math(self) -> Math:
        return self.team.math

    @property
    def arrays(self) -> Arrays:
        return arrays_of(self.team, self.picks)

    @property
    def shortcuts(self) -> Shortcuts:
        if self.team.shortcuts:
            return self.team.shortcuts(self)
        jit, nan = self.math.jit, self.math.real(np.nan)
        return Shortcuts(jit(lambda data, k: False), jit(lambda data, summary, row: nan))

    @property
    def room(self) -> int:
        return room_for(picks=self.picks)

    @property
    def weight(self) -> Function:
        """`weight(logit, max, row)`, which is 1 for the maximum, even if that is infinite."""
        return weigher(self.math, self.fusion)


class Summary(NamedTuple):
    """Of a whole row."""

    max: Real
    sum_of_others: Real  # As in `MaxAndOthers`. It is NaN if any logit is.
    lowest_run: Real  # The lowest of the runs' maxima.


class Band(NamedTuple):
    """The logits from `low` to `high`. Of those at `low`, a pick takes none after `last_index`."""

    low: Real
    high: Real
    last_index: int


class Sifted(NamedTuple):
    """What a row has above a band, and inside it."""

    above: int
    inside: int
    weight_above: Real
    weight_inside: Real
    least: Real  # Of the logits inside.
    greatest: Real


@cache
def weigher(math: Math, fusion: Fusion) -> Function:
    exp_t = tempered_exp(math, fusion)
    zero = math.real(0)
    return math.jit(lambda logit, top, row: exp_t(zero if logit == top else logit - top, row))


def summariser(selector: Selector) -> Function:
    """Return `summarise(data, row) -> Summary`, which fills the runs' arrays."""
    team, jit = selector.team, selector.math.jit
    thread, threads, as_int32 = team.thread, team.threads, team.as_int32
    reduce_runs = team.summarise(selector.arrays)
    get_max = selector.arrays.run_max.get
    _, get_others, put_others = selector.arrays.run_others
    weight = selector.weight
    add_up = others_summer(selector)
    sync = team.sync
    infinity = selector.math.real(np.inf)
    none = (-infinity, infinity)
    find_extremes = team.all_reducer(none, jit(lambda a, b: (max(a[0], b[0]), min(a[1], b[1]))))

    def summarise(data: RowData, row: OptionValues) -> Summary:
        reduce_runs(data, row)
        sync()
        row_max, lowest_run = none
        run = thread()
        while run < data.runs:
            run_max = get_max(data, run)
            row_max, lowest_run = max(row_max, run_max), min(lowest_run, run_max)
            run = as_int32(run + threads())
        row_max, lowest_run = find_extremes((row_max, lowest_run))
        run = thread()
        while run < data.runs:
            put_others(data, run, get_others(data, run) * weight(get_max(data, run), row_max, row))
            run = as_int32(run + threads())
        return Summary(row_max, add_up(data, -infinity, row_max, row), lowest_run)

    return jit(summarise)


@cache
def others_summer(selector: Selector) -> Function:
    """Return `add_up(data, threshold, max, row)`: the weight of the runs that reach the threshold,
    without one element that is the row's maximum."""
    team, real = selector.team, selector.math.real
    thread, threads, as_int32 = team.thread, team.threads, team.as_int32
    get_max, get_others = selector.arrays.run_max.get, selector.arrays.run_others.get
    weight = selector.weight
    zero = team.wide(0)
    all_reduce = team.all_reducer(
        (zero, zero), selector.math.jit(lambda a, b: (a[0] + b[0], a[1] + b[1]))
    )
    one = team.wide(1)

    def add_up(data: RowData, threshold: Real, row_max: Real, row: OptionValues) -> Real:
        others = maxima = zero
        run = thread()
        while run < data.runs:
            run_max = get_max(data, run)
            if run_max == row_max:
                others, maxima = others + get_others(data, run), maxima + one
            elif run_max >= threshold:
                others += get_others(data, run) + weight(run_max, row_max, row)
            run = as_int32(run + threads())
        others, maxima = all_reduce((others, maxima))
        return real(others + (maxima - one))

    return selector.math.jit(add_up)


def pass_over(selector: Selector, is_wanted: Function, visit: Function) -> Function:
    """Return `go_over(data, state, given, row)`, which lists the wanted runs and visits them.

    It takes `is_wanted(data, run, given)`, and `visit(data, run, is_on, state, given, row)`,
    which gives the lane's new state. The list is in order, so that sums have repeatable bits.
    """
    team, jit = selector.team, selector.math.jit
    thread, threads, sync, as_int32 = team.thread, team.threads, team.sync, team.as_int32
    scan, wide = team.scan, team.wide
    lanes_log2, runs_at_once = team.lanes.bit_length() - 1, team.runs_at_once
    own_share = share_finder(team)
    _, get_listed, put_listed = selector.arrays.listed

    @jit
    def list_runs(data: RowData, given: Any) -> int:
        first, end = own_share(data.runs)
        own = as_int32(0)
        for run in range(first, end):
            own = as_int32(own + is_wanted(data, run, given))
        before, total = scan(wide(int32(own)))
        place = as_int32(int32(before))
        for run in range(first, end):
            if is_wanted(data, run, given):
                put_listed(data, place, int32(run))
                place = as_int32(place + 1)
        sync()
        return as_int32(int32(total))

    def go_over(data: RowData, state: Numbers, given: Any, row: OptionValues) -> Numbers:
        count = list_runs(data, given)
        place = as_int32(thread() >> lanes_log2)
        while (
            as_int32(place & -runs_at_once) < count
        ):  # The same for a whole warp, as shuffles need.
            run = as_int32(get_listed(data, min(place, count - 1)))
            state = visit(data, run, place < count, state, given, row)
            place = as_int32(place + (threads() >> lanes_log2))
        return state

    return jit(go_over)


@cache
def sifter(selector: Selector) -> Function:
    """Return `sift(data, band, max, row) -> Sifted`.

    The elements in the band become the candidates, in any order, as far as there is room. In a
    pick, `run_others` then has each run's number of them. In a draw, it leaves out all below the
    band, and is NaN for a run that has any inside.
    """
    team, math, arrays = selector.team, selector.math, selector.arrays
    jit, real, wide = math.jit, math.real, team.wide
    thread, add, sum_over_lanes, lanes = team.thread, team.add, team.sum_over_lanes, team.lanes
    weighs, picks, draws = selector.weighs, selector.picks, selector.fusion.has("uniform")
    exp_t = tempered_exp(math, selector.fusion)
    weight = selector.weight
    get_max, put_others = arrays.run_max.get, arrays.run_others.put
    put_logit, put_index = arrays.logits.put, arrays.indices.put
    counter, _, put_counter = arrays.counter
    zero, one, nan, infinity = map(real, (0, 1, np.nan, np.inf))
    none, room = int32(0), selector.room
    nothing = Sifted(none, none, wide(0), wide(0), infinity, -infinity)

    @jit
    def is_inside(logit: Real, index: int, band: Band) -> bool:
        is_past = picks and (logit == band.low) & (index > band.last_index)
        return (logit >= band.low) & (logit <= band.high) & (not is_past)

    def terms(logit: Real, index: int, given: Any, row: OptionValues) -> Numbers:
        band, row_max, run_max = given
        is_above = logit > band.high
        term = exp_t(logit - row_max, row) if weighs else zero
        return (
            one if is_above else zero,
            one if is_inside(logit, index, band) else zero,
            one if weighs and logit == run_max else zero,
            term if is_above & (logit < run_max) else zero,
        )

    def append(state: Numbers, logit: Real, index: int, given: Any, row: OptionValues) -> Any:
        data, band, row_max = given
        place, total, least, greatest = state
        if not is_inside(logit, index, band):
            return state
        if place < room:
            put_logit(data, place, logit)
            put_index(data, place, index)
        term = exp_t(logit - row_max, row) if weighs else zero
        return int32(place + 1), total + term, min(least, logit), max(greatest, logit)

    no_sums = (zero,) * 4  # A real holds any count of a run's elements exactly.
    sum_run = team.run_summer(no_sums, jit(terms))
    append_run = team.run_folder(jit(append))

    def is_wanted(data: RowData, run: int, given: tuple[Band, Real]) -> bool:
        band, run_max = given[0], get_max(data, run)
        is_past = picks and (run_max == band.low) & (run * data.run_length > band.last_index)
        return (run_max >= band.low) & (not is_past)

    def visit(
        data: RowData, run: int, is_on: bool, so_far: Sifted, given: Any, row: OptionValues
    ) -> Sifted:
        band, row_max = given
        run_max = get_max(data, run)
        above, inside, maxima, of_others = sum_run(
            data, run, is_on, no_sums, (band, row_max, run_max), row
        )
        found = none, wide(0), so_far.least, so_far.greatest
        if inside > zero:
            found = add(counter(data), int32(inside)), wide(0), so_far.least, so_far.greatest
            if (found[0] < room) | (band.low < band.high):  # Further ties would tell nothing new.
                found = append_run(data, run, True, found, (data, band, row_max), row)

        of_max = weight(run_max, row_max, row) if weighs else zero
        maxima = maxima if run_max > band.high else zero
        if picks or draws:
            noted = sum_over_lanes(inside if picks else nan if inside > zero else of_others)
            if draws:
                noted += (sum_over_lanes(maxima) - one) * of_max
            if is_on & (thread() & (lanes - 1) == 0):
                put_others(data, run, noted)
        return Sifted(
            int32(so_far.above + int32(above)),
            int32(so_far.inside + int32(inside)),
            so_far.weight_above + (of_others + maxima * of_max),
            so_far.weight_inside + found[1],
            found[2],
            found[3],
        )

    def merge(a: Sifted, b: Sifted) -> Sifted:
        return Sifted(
            int32(a.above + b.above),
            int32(a.inside + b.inside),
            a.weight_above + b.weight_above,
            a.weight_inside + b.weight_inside,
            min(a.least, b.least),
            max(a.greatest, b.greatest),
        )

    go_over = pass_over(selector, jit(is_wanted), jit(visit))
    all_reduce = team.all_reducer(nothing, jit(merge))

    def sift(data: RowData, band: Band, row_max: Real, row: OptionValues) -> Sifted:
        if thread() == 0:
            put_counter(data, 0, none)
        found: Sifted = all_reduce(go_over(data, nothing, (band, row_max), row))
        if weighs and band.low == band.high:
            of_ties = wide(found.inside) * weight(band.low, row_max, row)
            above, inside, weight_above, _, least, greatest = found
            return Sifted(above, inside, weight_above, of_ties, least, greatest)
        return found

    return jit(sift)


def reweigher(selector: Selector) -> Function:
    """Return `reweigh(data, threshold, of_all, max, row)`, which drops the logits below the
    threshold from `run_others`: in all the runs, or only in those that `sift` has left at NaN."""
    team, math, arrays = selector.team, selector.math, selector.arrays
    thread, sync, sum_over_lanes, lanes = team.thread, team.sync, team.sum_over_lanes, team.lanes
    exp_t = tempered_exp(math, selector.fusion)
    get_max = arrays.run_max.get
    _, get_others, put_others = arrays.run_others
    zero, one = math.real(0), math.real(1)

    def terms(logit: Real, index: int, given: Any, row: OptionValues) -> Numbers:
        threshold, row_max, run_max = given
        is_other = (logit >= threshold) & (logit < run_max)
        term = exp_t(logit - row_max, row)
        return term if is_other else zero, one if logit == run_max else zero

    sum_run = team.run_summer((zero, zero), math.jit(terms))

    def is_wanted(data: RowData, run: int, given: Any) -> bool:
        threshold, of_all, _ = given
        others = get_others(data, run)
        return (get_max(data, run) >= threshold) & (of_all | (others != others))

    def visit(
        data: RowData, run: int, is_on: bool, state: None, given: Any, row: OptionValues
    ) -> None:
        threshold, _, row_max = given
        run_max = get_max(data, run)
        others, maxima = sum_run(data, run, is_on, (zero, zero), (threshold, row_max, run_max), row)
        of_ties = (sum_over_lanes(maxima) - one) * exp_t(run_max - row_max, row)
        others = sum_over_lanes(others) + of_ties
        if is_on & (thread() & (lanes - 1) == 0):
            put_others(data, run, others)

    go_over = pass_over(selector, math.jit(is_wanted), math.jit(visit))

    def reweigh(
        data: RowData, threshold: Real, of_all: bool, row_max: Real, row: OptionValues
    ) -> None:
        go_over(data, None, (threshold, of_all, row_max), row)
        sync()

    return math.jit(reweigh)
