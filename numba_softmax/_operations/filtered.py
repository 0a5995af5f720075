"""softmax and log_softmax of the logits that top-k, top-p and min-p keep."""

from typing import NamedTuple

import numpy as np

from .fusion import Fusion
from .interface import Element, ElementFunction, Function, Math, OptionValues, Real, RowOp
from .logarithms import LogSoftmaxStats, log_softmax
from .search import RowData, Sweeper, searching
from .softmax import SoftmaxStats, softmax
from .thresholds import (
    extremes_finder,
    kept_summer,
    settings_checker,
    temperature_checker,
    threshold_finder,
)


class FilteredStats(NamedTuple):
    threshold: Real
    max: Real
    factor: Real  # One over the kept logits' sum of exp(logit - max),
    log_sum: Real  # and that sum's logarithm.


def filtered_softmax(math: Math, fusion: Fusion) -> RowOp:
    zero = math.real(0)

    def plain_stats(stats: FilteredStats) -> SoftmaxStats:
        # Softmax's output reads only these first two.
        return SoftmaxStats(thread_max=stats.max, factor=stats.factor, max=zero, sum=zero)

    return _filtered(math, fusion, softmax(math, fusion), math.jit(plain_stats))


def filtered_log_softmax(math: Math, fusion: Fusion) -> RowOp:
    zero = math.real(0)

    def plain_stats(stats: FilteredStats) -> LogSoftmaxStats:
        return LogSoftmaxStats(stats.max, stats.log_sum, sink_probability=zero)

    return _filtered(math, fusion, log_softmax(math, fusion), math.jit(plain_stats))


def _filtered(math: Math, fusion: Fusion, plain: RowOp, plain_stats: Function) -> RowOp:
    """The results are those of the `plain` operation, with -inf for each logit that is dropped."""
    assert plain.output is not None
    plain_output = plain.output.function
    neg_inf = math.real(-np.inf)

    def output(
        element: Element, stats: FilteredStats, entry: OptionValues, row: OptionValues
    ) -> Real:
        logit = element[0] if element[0] >= stats.threshold else neg_inf
        return plain_output((logit,), plain_stats(stats), entry, row)

    return searching(
        math,
        lambda sweeper: _search(math, fusion, sweeper),
        output=ElementFunction(math.jit(output), plain.output.fields),
        prepare=plain.prepare,
    )


def _search(math: Math, fusion: Fusion, sweeper: Sweeper) -> Function:
    log1p = math.log1p
    settings_are_valid = settings_checker(math, fusion)
    temperature_is_valid = temperature_checker(math, fusion)
    find_extremes = extremes_finder(math, sweeper)
    sum_kept = kept_summer(math, fusion, sweeper)
    find_threshold = threshold_finder(math, fusion, sweeper, sum_kept)
    hides = fusion.hides
    zero = math.real(0)
    one = math.real(1)
    infinity = math.real(np.inf)
    nan = math.real(np.nan)

    def search(data: RowData, row: OptionValues) -> FilteredStats:
        extremes = find_extremes(data, row)
        is_valid = settings_are_valid(row) and temperature_is_valid(row) and not extremes.has_nan
        if hides and is_valid and extremes.max == -infinity:  # Every probability is 0.
            return FilteredStats(zero, zero, zero, zero)
        if not (is_valid and abs(extremes.max) < infinity):
            return FilteredStats(nan, nan, nan, nan)
        threshold = find_threshold(data, extremes, row)
        others = sum_kept(data, threshold, extremes.max, row).sum_of_others
        return FilteredStats(threshold, extremes.max, one / (one + others), log1p(others))

    return math.jit(search)
