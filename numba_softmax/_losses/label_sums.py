"""The reductions for a cross entropy in which every class has a label.

That is the case with label smoothing, and with probabilities as targets. The loss is then
`sum(label) * log_sum + sum(label * gap)`, with `gap = max - logit`, and neither part is negative.
In the comments, `w` is a class's weight. `cross_entropy.py` says what a label is.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._operations.fusion import Fusion
from .._operations.interface import (
    Accumulate,
    Element,
    Math,
    OptionValues,
    Real,
    Reduction,
    Rescale,
    Summation,
    Sums,
)
from .._operations.logits import GAP_SCALE
from .._operations.reductions import max_then_sum
from .._operations.softmax import MaxAndOthers, max_and_others


class SmoothingSums(NamedTuple):
    """`MaxAndOthers`, and the two sums that label smoothing adds."""

    max: Real
    sum_of_others: Real
    gap_sum: Real  # The sum of w * gap * GAP_SCALE.
    weight_sum: Real  # The sum of w.


class LabelSums(NamedTuple):
    """`SmoothingSums` over the visible classes only, and what probability targets add."""

    max: Real
    sum_of_others: Real
    gap_sum: Real
    weight_sum: Real
    classes: Real  # The number of classes whose logit is not -inf.
    # The sum of w * probability * gap. Being a mean already, it needs no `GAP_SCALE`.
    target_gap_sum: Real
    target_sum: Real  # The sum of w * probability.


def smoothing_sums(math: Math, fusion: Fusion) -> Reduction:
    """Return `max_and_others` with two more sums, for elements of `(logit, weight)`."""
    start_of_others, accumulate_others, rescale_others = _of_others(math, fusion)
    weighted_gap = _weighted_gap(math)
    gap_scale = math.real(GAP_SCALE)
    zero = math.real(0)

    def accumulate(sums: Sums, element: Element, row_max: Real, row: OptionValues) -> Sums:
        below_max, ties, gap_sum, weight_sum = sums
        logit, weight = element
        below_max, ties = accumulate_others((below_max, ties), element, row_max, row)
        gap_sum += weighted_gap(gap_scale * weight, row_max, logit)
        return below_max, ties, gap_sum, weight_sum + weight

    def to_state(row_max: Real, sums: Sums) -> SmoothingSums:
        below_max, ties, gap_sum, weight_sum = sums
        return SmoothingSums(row_max, below_max + ties, gap_sum, weight_sum)

    def rescale(state: SmoothingSums, row_max: Real, owns_max: bool, row: OptionValues) -> Sums:
        others = MaxAndOthers(state.max, state.sum_of_others)
        (sum_of_others,) = rescale_others(others, row_max, owns_max, row)
        gap_sum = state.gap_sum + weighted_gap(gap_scale * state.weight_sum, row_max, state.max)
        return sum_of_others, gap_sum, state.weight_sum

    identity = SmoothingSums(math.real(-np.inf), zero, zero, zero)
    start = (*start_of_others, zero, zero)
    return max_then_sum(math, identity, accumulate, rescale, start=start, to_state=to_state)


def label_sums(math: Math, fusion: Fusion) -> Reduction:
    """Return the reduction to `LabelSums`. The sums that the call has no use for stay 0.

    An element is `(logit, w)` with smoothing, `(logit, w * probability)` with probability targets,
    and `(logit, w, w * probability)` with both.
    """
    start_of_others, accumulate_others, rescale_others = _of_others(math, fusion)
    weighted_gap = _weighted_gap(math)
    gap_scale = math.real(GAP_SCALE)
    is_smoothed = fusion.has("label_smoothing")
    has_probabilities = fusion.has("probabilities")
    hides = fusion.hides
    zero = math.real(0)
    one = math.real(1)
    neg_inf = math.real(-np.inf)

    def accumulate(sums: Sums, element: Element, row_max: Real, row: OptionValues) -> Sums:
        below_max, ties, gap_sum, weight_sum, classes, target_gap_sum, target_sum = sums
        below_max, ties = accumulate_others((below_max, ties), element, row_max, row)
        logit = element[0]
        is_hidden = hides and logit == neg_inf
        if is_smoothed:
            weight = zero if is_hidden else element[1]
            gap_sum += weighted_gap(gap_scale * weight, row_max, logit)
            weight_sum += weight
            classes += zero if logit == neg_inf else one
        if has_probabilities:
            label = zero if is_hidden else element[-1]
            target_gap_sum += weighted_gap(label, row_max, logit)
            target_sum += label
        return below_max, ties, gap_sum, weight_sum, classes, target_gap_sum, target_sum

    def to_state(row_max: Real, sums: Sums) -> LabelSums:
        return LabelSums(row_max, sums[0] + sums[1], *sums[2:])

    def rescale(state: LabelSums, row_max: Real, owns_max: bool, row: OptionValues) -> Sums:
        others = MaxAndOthers(state.max, state.sum_of_others)
        return (
            rescale_others(others, row_max, owns_max, row)[0],
            state.gap_sum + weighted_gap(gap_scale * state.weight_sum, row_max, state.max),
            state.weight_sum,
            state.classes,
            state.target_gap_sum + weighted_gap(state.target_sum, row_max, state.max),
            state.target_sum,
        )

    identity = LabelSums(neg_inf, zero, zero, zero, zero, zero, zero)
    start = (*start_of_others, *identity[2:])
    return max_then_sum(math, identity, accumulate, rescale, start=start, to_state=to_state)


def _of_others(math: Math, fusion: Fusion) -> tuple[Sums, Accumulate, Rescale]:
    """Return the start, the `accumulate` and the `rescale` of `max_and_others`."""
    reduction = max_and_others(math, fusion)
    summation = reduction.thread_reduce
    assert isinstance(summation, Summation)
    assert reduction.rescale is not None
    return summation.start, summation.accumulate, reduction.rescale


def _weighted_gap(math: Math) -> Callable[[Real, Real, Real], Real]:
    """Return a function for `weight * (row_max - logit)`, free of `0 * inf` and `inf - inf`."""
    zero = math.real(0)

    def weighted_gap(weight: Real, row_max: Real, logit: Real) -> Real:
        return zero if weight == zero or logit == row_max else weight * (row_max - logit)

    return math.jit(weighted_gap)
