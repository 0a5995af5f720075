"""Selecting from a short row, which is quickest by going over it again and again in vectors."""

import numpy as np

from ..._cpu.compiled.intrinsics import add_terms, loader, max_in_any_order, storer
from ..._cpu.compiled.jit import jit
from ..._operations.interface import Function, OptionValues, Real
from ..maths.bisection import bisecting_cutter
from ..maths.runs import Selector, Summary
from ..maths.team import ROOM_TO_PICK, Numbers, RowData, Shortcuts, int32
from ..table import CPU_MAX_BISECTED_LENGTH, CPU_MAX_RANKING_WORK
from .scratch import scratch_for


def shortcuts(selector: Selector) -> Shortcuts:
    return Shortcuts(_ranker(selector), _cutter(selector))


def _ranker(selector: Selector) -> Function:
    arrays, logit_at = selector.arrays, selector.team.logit_at
    put_logit, put_index = arrays.logits.put, arrays.indices.put
    _, get_left, put_left = arrays.spare_logits
    neg_inf, nan = map(selector.math.real, (-np.inf, np.nan))

    def rank(data: RowData, k: int) -> bool:
        if k * data.length > CPU_MAX_RANKING_WORK or data.length > ROOM_TO_PICK:
            return False
        for i in range(data.length):
            put_left(data, i, logit_at(data, i, True))
        for place in range(k):
            largest, index = neg_inf, int32(data.length)
            for i in range(data.length):
                largest = max_in_any_order(largest, get_left(data, i), neg_inf)
            for i in range(data.length):
                index = min(index, int32(i if get_left(data, i) == largest else data.length))
            put_logit(data, place, largest)
            put_index(data, place, index)
            put_left(data, index, nan)
        return True

    return jit(rank)


def _cutter(selector: Selector) -> Function:
    math, logit_at, weight = selector.math, selector.team.logit_at, selector.weight
    dtype = np.dtype(type(math.real(0)))
    get_weight, put_weight = loader(dtype.name), storer(dtype.name)
    weights_offset = scratch_for(dtype.name).weights
    weighs = selector.fusion.has("top_p")
    zero, one, neg_inf, nan = map(math.real, (0, 1, -np.inf, np.nan))

    def measurer(by_weight: bool) -> Function:
        def measure(held: tuple[RowData, int], pivot: Real) -> Numbers:
            data, weights = held
            # LLVM would not vectorise a maximum whose term may be the constant -inf.
            none = pivot + neg_inf
            total, minus_above, below = (zero,), neg_inf, neg_inf
            for i in range(data.length):
                logit, term = logit_at(data, i, True), get_weight(weights, i) if by_weight else one
                reaches = logit >= pivot
                total = add_terms(total, (term if reaches else zero,))
                minus_above = max_in_any_order(minus_above, -logit if reaches else none, neg_inf)
                below = max_in_any_order(below, none if reaches else logit, neg_inf)
            return total[0], -minus_above, below

        return jit(measure)

    bisect = bisecting_cutter(math, selector.fusion, measurer, jit(lambda goes_on: goes_on))

    def cut(data: RowData, summary: Summary, row: OptionValues) -> Real:
        if data.length > CPU_MAX_BISECTED_LENGTH:
            return nan
        tile, _ = data.place
        weights = tile.scratch + weights_offset
        for i in range(data.length if weighs else 0):
            put_weight(weights, i, weight(logit_at(data, i, True), summary.max, row))
        return bisect((data, weights), data.length, True, summary, row)

    return jit(cut)
