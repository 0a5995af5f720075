"""The `k` largest probabilities of a row, or their logarithms, with their indices.

Elements are ranked by falling logit, and then by rising index. One sweep finds each next one. The
number of sweeps does not depend on the data, so several rows may share a warp.
"""

from typing import NamedTuple

import numpy as np

from .fusion import Fusion
from .interface import Element, Function, Math, OptionValues, Real, RowOp, Summation
from .logarithms import LogSoftmaxStats, MaxAndOthers, log_softmax, max_and_others
from .logits import tempered_exp
from .search import MAX_LENGTH, Numbers, RowData, Sweeper, Window, int32, int64, searching


class Cursor(NamedTuple):
    """The next element to pick is the first with this logit after this index."""

    logit: Real
    after: int


def softmax_top_k(math: Math, fusion: Fusion) -> RowOp:
    exp = math.exp
    gives_logarithms = fusion.has("log")
    if fusion.has("renormalize"):  # The sinks are not among the `k`.
        fusion = fusion.without("sinks")
    plain = log_softmax(math, fusion)
    assert plain.output is not None
    log_p = plain.output.function

    def out(stats: LogSoftmaxStats, picked: Element, row: OptionValues) -> Real:
        value = log_p(picked, stats, None, row)
        return value if gives_logarithms else exp(value)

    return searching(
        math,
        lambda sweeper: _search(math, fusion, sweeper, plain),
        row_outputs={"out": math.jit(out)},
        prepare=plain.prepare,
    )


def _search(math: Math, fusion: Fusion, sweeper: Sweeper, plain: RowOp) -> Function:
    assert plain.output is not None
    log_p = plain.output.function
    finalize = plain.finalize
    exp_t = tempered_exp(math, fusion)
    reduce_row = _row_reducer(math, fusion, sweeper)
    advance = _ranker(math, sweeper)
    pick = sweeper.picker()
    renormalizes = fusion.has("renormalize")
    zero = math.real(0)
    infinity = math.real(np.inf)

    def search(data: RowData, row: OptionValues) -> LogSoftmaxStats:
        state = reduce_row(data, row)
        stats = finalize(state, state, row)
        of_max = log_p((state.max,), stats, None, row)
        is_nan = of_max != of_max  # Then all the probabilities are.

        cursor = Cursor(state.max, int32(-1))
        # This is 0, or NaN for a row with a NaN, which is never picked but must spoil the others.
        picked_others = state.sum_of_others - state.sum_of_others
        for place in range(int(row.k)):
            logit = cursor.logit
            index, cursor = advance(data, cursor, row)
            pick(data, place, logit, int32(place) if is_nan else index)
            if renormalizes:
                term = exp_t(logit - state.max, row)
                picked_others += term if (place > 0) & (logit > -infinity) else zero
        if renormalizes:
            of_picked = MaxAndOthers(state.max, picked_others)
            return finalize(of_picked, of_picked, row)
        return stats

    return math.jit(search)


def _row_reducer(math: Math, fusion: Fusion, sweeper: Sweeper) -> Function:
    """Return `reduce(data, row)`, which gives the state of `log_softmax`."""
    summation = max_and_others(math, fusion).thread_reduce
    assert isinstance(summation, Summation)
    accumulate = summation.accumulate
    zero = math.real(0)
    one = math.real(1)
    neg_inf = math.real(-np.inf)

    def without_nan(logit: Real, index: int, question: None, row: OptionValues) -> Numbers:
        return (logit if logit == logit else neg_inf,)

    def terms(logit: Real, index: int, row_max: Real, row: OptionValues) -> Numbers:
        return accumulate((zero, zero), (logit,), row_max, row)

    find_max = sweeper.maxima((neg_inf,), math.jit(without_nan))
    add_up = sweeper.sums((zero, zero), math.jit(terms))

    def reduce(data: RowData, row: OptionValues) -> MaxAndOthers:
        everything = Window(neg_inf, 0, MAX_LENGTH)
        (row_max,) = find_max(data, everything, None, row)
        below_max, ties = add_up(data, everything, row_max, row)
        return MaxAndOthers(row_max, below_max + (ties - one))

    return math.jit(reduce)


def _ranker(math: Math, sweeper: Sweeper) -> Function:
    """Return `advance(data, cursor, row)`, which gives the next element's index, and a new cursor.

    Its sweep finds the first tie after the cursor, the row's last tie, and the next lower logit. If
    those two ties are one element, the cursor moves down to that logit.

    The first tie has the least gap to the cursor. Gaps are taken modulo 2**32, so that an earlier
    element's, and that of the index -1 which stands for no tie, are larger than any later one's.
    That spares each element a comparison. The sweep takes signed maxima, of `MAX_LENGTH - gap`.
    """
    lowest = int32(-MAX_LENGTH - 1)
    neg_inf = math.real(-np.inf)

    def terms(logit: Real, index: int, cursor: Cursor, row: OptionValues) -> Numbers:
        tie = int32(index if logit == cursor.logit else -1)
        gap = (int64(tie) - cursor.after - 1) & (2**32 - 1)
        return int32(MAX_LENGTH - gap), tie, logit if logit < cursor.logit else neg_inf

    sweep = sweeper.maxima((lowest, lowest, neg_inf), math.jit(terms))

    def advance(data: RowData, cursor: Cursor, row: OptionValues) -> tuple[int, Cursor]:
        nearest, last, next_lower = sweep(data, Window(neg_inf, 0, MAX_LENGTH), cursor, row)
        least_gap = MAX_LENGTH - int64(nearest)
        first = int32(least_gap + cursor.after + 1)
        return first, Cursor(cursor.logit, first) if first < last else Cursor(next_lower, int32(-1))

    return math.jit(advance)
