"""The `k` largest probabilities of a row, or their logarithms, with their indices.

Elements rank by falling logit, and then by rising index. On a GPU, short rows have a kernel of
their own, `router.py`, which uses only the operation's reduction and its row output.
"""

from typing import Any

import numpy as np

from ..._operations.fusion import Fusion
from ..._operations.interface import Element, Function, Math, OptionValues, Real, RowOp
from ..._operations.softmax import LogSoftmaxStats, MaxAndOthers, log_softmax
from .boundary import Goal, band_finder
from .runs import Band, Selector, Summary, sifter, summariser
from .sample import index_finder
from .scans import sorter
from .team import RowData, Team, float64, int32


def softmax_top_k(math: Math, fusion: Fusion) -> RowOp:
    exp = math.exp
    gives_logarithms = fusion.has("log")
    if fusion.has("renormalize") and fusion.has("sinks"):  # The sinks are not among the `k`.
        fusion = fusion.without("sinks")._replace(flags=(*fusion.flags, "hides"))
    plain = log_softmax(math, fusion)
    assert plain.output is not None
    log_p: Function = plain.output.function

    @math.jit
    def out(stats: LogSoftmaxStats, picked: Element, row: OptionValues) -> Real:
        value = log_p(picked, stats, None, row)
        return value if gives_logarithms else exp(value)

    def selection(team: Team) -> Function:
        return _picker(Selector(team, fusion, weighs=False, picks=True), plain.finalize, out)

    return plain._replace(output=None, row_outputs={"out": out}, selection=selection)


def _picker(selector: Selector, finalize: Function, out: Function) -> Function:
    team, math = selector.team, selector.math
    thread, threads, as_int32, real = team.thread, team.threads, team.as_int32, math.real
    renormalizes = selector.fusion.has("renormalize")
    get_logit, get_index = selector.arrays.logits.get, selector.arrays.indices.get
    weight = selector.weight
    summarise = summariser(selector)
    find_largest = _largest_finder(selector)
    rank_short_row = selector.shortcuts.rank
    pick = team.picker()
    zero = team.wide(0)
    all_reduce = team.all_reducer((zero,), math.jit(lambda a, b: (a[0] + b[0],)))

    def select(data: RowData, row: OptionValues) -> None:
        k = as_int32(int(row.k))
        summary = summarise(data, row)
        state = MaxAndOthers(summary.max, summary.sum_of_others)
        stats = finalize(state, state, row)
        of_max = out(stats, (state.max,), row)
        is_nan = of_max != of_max  # Then all the probabilities are.
        if not is_nan:
            if not rank_short_row(data, k):
                find_largest(data, k, summary, row)
            if renormalizes:
                others, place = zero, as_int32(thread() + 1)
                while place < k:
                    others += weight(get_logit(data, place), state.max, row)
                    place = as_int32(place + threads())
                state = MaxAndOthers(state.max, real(all_reduce((others,))[0]))
                stats = finalize(state, state, row)

        place = thread()
        while place < k:
            if is_nan:
                pick(data, place, of_max, int32(place))
            else:
                pick(
                    data, place, out(stats, (get_logit(data, place),), row), get_index(data, place)
                )
            place = as_int32(place + threads())

    return math.jit(select)


def _largest_finder(selector: Selector) -> Function:
    """Return `find(data, k, summary, row)`, which makes the `k` largest the first candidates."""
    math, arrays = selector.math, selector.arrays
    get_logit, get_index = arrays.logits.get, arrays.indices.get
    get_max, get_ties = arrays.run_max.get, arrays.run_others.get
    find_band = band_finder(selector)
    sift = sifter(selector)
    sort = sorter(selector.team, arrays)
    real, room = math.real, selector.room
    zero, one, neg_inf = map(real, (0, 1, -np.inf))

    def ties_in_run(data: RowData, run: int, tied: Any, row: OptionValues) -> Real:
        return get_ties(data, run) if get_max(data, run) >= tied else zero

    find_tie = index_finder(
        selector, ties_in_run, lambda logit, tied, row: one if logit == tied else zero
    )

    def find(data: RowData, k: int, summary: Summary, row: OptionValues) -> None:
        row_max = summary.max
        _, found = find_band(data, Goal(float64(k), False, neg_inf, k), summary, row)
        last = k - found.above - 1  # The last pick's place in the band.
        if found.inside > room:  # They are all equal.
            index = find_tie(data, zero, real(int32(last)), found.least, row)
            band = Band(found.least, row_max, int32(index))
        elif found.above > 0:
            band = Band(get_logit(data, last), row_max, get_index(data, last))
        else:
            return
        sift(data, band, row_max, row)
        sort(data, k)

    return math.jit(find)
