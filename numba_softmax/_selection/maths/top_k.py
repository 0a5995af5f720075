"""`softmax_top_k`: a row's `k` largest probabilities, or their logarithms, with their indices.

These results are the row's *picks*. They are ordered by falling logit, and then by rising index.
Unlike the filter top-k, which keeps all ties, this gives exactly `k` elements.

On a GPU, short rows have a kernel of their own, in `../gpu/router.py`. It does its own ranking, and
takes only the softmax arithmetic from the operation here.
"""

from collections.abc import Callable

import numpy as np

from ..._operations.fusion import Fusion
from ..._operations.interface import (
    Element,
    Finalize,
    Function,
    Math,
    OptionValues,
    Real,
    RowOp,
    RowOutput,
    RowStats,
)
from ..._operations.softmax import MaxAndOthers, log_softmax
from .arrays import RowData
from .boundary import Goal, band_finder
from .candidates import sorter
from .filters import Select
from .runs import Band, sifter, summariser
from .scans import element_finder
from .team import RowSummary, Selector, Team, float64, int32


def softmax_top_k(math: Math, fusion: Fusion) -> RowOp:
    exp = math.exp
    gives_logarithms = fusion.has("log")
    if fusion.has("renormalize") and fusion.has("sinks"):
        # A sink is not among the picks, so it drops out of their sum. The flag keeps its other
        # effect: that a row of -inf gives zeros, and not NaN.
        fusion = fusion.without("sinks")._replace(flags=(*fusion.flags, "hides"))
    plain = log_softmax(math, fusion)
    assert plain.output is not None
    log_p: Function = plain.output.function  # It reads no `entry`, so that may be None.

    @math.jit
    def value_of(stats: RowStats, picked: Element, row: OptionValues) -> Real:
        value = log_p(picked, stats, None, row)
        return value if gives_logarithms else exp(value)

    def selection(team: Team) -> Select:
        selector = Selector(team, fusion, needs_weights=False, picks=True)
        return _picker(selector, plain.finalize, value_of)

    return plain._replace(output=None, row_outputs={"out": value_of}, selection=selection)


def _picker(selector: Selector, finalize: Finalize, value_of: RowOutput) -> Select:
    """Return `select(data, row)`, which stores the picks itself and so returns nothing."""
    team, math, real = selector.team, selector.math, selector.math.real
    thread_index, thread_count, as_int32 = team.thread_index, team.thread_count, team.as_int32
    renormalizes = selector.fusion.has("renormalize")
    get_logit, get_index = selector.arrays.logits.get, selector.arrays.indices.get
    weight = selector.weight
    summarise = summariser(selector)
    rank_short_row = team.short_row_ranker(selector)
    rank = _ranker(selector)
    store_pick = team.pick_storer()
    zero = team.wide(0)
    add_up = team.all_reducer((zero,), math.jit(lambda a, b: (a[0] + b[0],)))

    def select(data: RowData, row: OptionValues) -> None:
        k = as_int32(int(row.k))
        summary = summarise(data, row)
        state = MaxAndOthers(max=summary.max, sum_of_others=summary.sum_of_others)
        stats = finalize(state, state, row)
        value_of_max = value_of(stats, (state.max,), row)
        is_nan = value_of_max != value_of_max  # Then all the row's probabilities are NaN.
        if not is_nan:
            if not rank_short_row(data, k):
                rank(data, k, summary, row)
            if renormalizes:  # The picks stand in for the row. Pick 0 is their maximum.
                others, position = zero, as_int32(thread_index() + 1)
                while position < k:
                    others += weight(get_logit(data, position), state.max, row)
                    position = as_int32(position + thread_count())
                state = MaxAndOthers(max=state.max, sum_of_others=real(add_up((others,))[0]))
                stats = finalize(state, state, row)

        position = thread_index()
        while position < k:
            if is_nan:
                store_pick(data, position, value_of_max, int32(position))
            else:
                value = value_of(stats, (get_logit(data, position),), row)
                store_pick(data, position, value, get_index(data, position))
            position = as_int32(position + thread_count())

    return math.jit(select)


def _ranker(selector: Selector) -> Callable[[RowData, int, RowSummary, OptionValues], None]:
    """Return `rank(data, k, summary, row)`, which makes the picks the first candidates, sorted.

    It finds a band that holds the last pick. Unless all the picks are then among the candidates, it
    sifts once more, with a band that holds the picks and nothing else.
    """
    math, arrays = selector.math, selector.arrays
    get_logit, get_index = arrays.logits.get, arrays.indices.get
    get_max, get_inside = arrays.run_max.get, arrays.run_inside.get
    find_band = band_finder(selector)
    sift = sifter(selector)
    sort = sorter(selector)
    real, max_candidates = math.real, selector.max_candidates
    zero, one, neg_inf = map(real, (0, 1, -np.inf))

    def ties_in_run(data: RowData, run: int, tied: Real, row: OptionValues) -> Real:
        return get_inside(data, run) if get_max(data, run) >= tied else zero

    def one_if_tied(logit: Real, tied: Real, row: OptionValues) -> Real:
        return one if logit == tied else zero

    find_tie = element_finder(selector.team, ties_in_run, math.jit(one_if_tied))

    def rank(data: RowData, k: int, summary: RowSummary, row: OptionValues) -> None:
        row_max = summary.max
        goal = Goal(amount=float64(k), is_weight=False, lower_bound=neg_inf, rank=k)
        _, found = find_band(data, goal, summary, row)
        last = k - found.count_above - 1  # The last pick's position among the band's logits.
        if found.count_inside > max_candidates:  # They are all equal, so count along the row.
            index = find_tie(data, zero, real(int32(last)), found.min_inside, row)
            band = Band(low=found.min_inside, high=row_max, last_index=int32(index))
        elif found.count_above > 0:
            band = Band(low=get_logit(data, last), high=row_max, last_index=get_index(data, last))
        else:
            return
        sift(data, band, row_max, row)
        sort(data, k)

    return math.jit(rank)
