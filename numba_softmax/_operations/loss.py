"""Cross entropy for each row, and its gradient.

With smoothing `s` over `n` classes of weights `w`, the loss at target `t` is
`(1 - s) * w[t] * -log p[t] + s / n * sum(w * -log p)`. Each factor on a `-log p` is that class's
*label*. There are three more row outputs: `target_weight` is `w[t]`, the row's weight in a mean,
and the backward pass needs `label_sum` and `target_gradient`, the gradient in the target's logit.
"""

from typing import NamedTuple

import numpy as np

from .fusion import Fusion
from .interface import (
    Element,
    ElementFunction,
    Math,
    OptionValues,
    Real,
    Reduction,
    RowOp,
    Summation,
    Sums,
)
from .logarithms import MaxAndOthers, max_and_others
from .logits import chain_rule, prepare_logit, prepare_weighted_logit, temperature_divider
from .reductions import max_then_sum
from .softmax import SoftmaxStats, softmax


class SmoothingSums(NamedTuple):
    max: Real
    sum_of_others: Real
    gap_sum: Real  # Of w * (max - logit), each logit's weighted gap to the maximum.
    weight_sum: Real


class LossStats(NamedTuple):
    max: Real
    sum_of_others: Real
    log_sum: Real
    smoothing_loss: Real  # s / n * sum(w * -log p)
    smoothing_weight: Real  # s / n * sum(w)
    one_minus_smoothing: Real


def cross_entropy(math: Math, fusion: Fusion) -> RowOp:
    real = math.real
    exp = math.exp
    log1p = math.log1p
    divide_by_temperature = temperature_divider(math, fusion)
    weighted_logit = prepare_weighted_logit(math, fusion)
    is_smoothed = fusion.has("label_smoothing")
    zero = real(0)
    one = real(1)
    nan = real(np.nan)

    def finalize(own: SmoothingSums, state: SmoothingSums, row: OptionValues) -> LossStats:
        log_sum = log1p(state.sum_of_others) + (state.max - state.max)  # NaN if that is infinite.
        if is_smoothed:
            per_class = row.label_smoothing / real(row.classes)
            losses = state.weight_sum * log_sum + divide_by_temperature(state.gap_sum, row)
            weight = per_class * state.weight_sum
            return LossStats(
                state.max,
                state.sum_of_others,
                log_sum,
                per_class * losses,
                weight,
                one - row.label_smoothing,
            )
        return LossStats(state.max, state.sum_of_others, log_sum, zero, zero, one)

    @math.jit
    def if_counted(value: Real, row: OptionValues, if_out_of_range: Real) -> Real:
        if row.targets == row.ignore_index:
            return zero
        return value if 0 <= row.targets < row.classes else if_out_of_range

    def out(stats: LossStats, target: Element, row: OptionValues) -> Real:
        logit, weight = target
        minus_log_p = divide_by_temperature(stats.max - logit, row) + stats.log_sum
        return if_counted(
            stats.one_minus_smoothing * weight * minus_log_p + stats.smoothing_loss, row, nan
        )

    def target_weight(stats: LossStats, target: Element, row: OptionValues) -> Real:
        return if_counted(target[1], row, zero)

    def label_sum(stats: LossStats, target: Element, row: OptionValues) -> Real:
        return if_counted(stats.one_minus_smoothing * target[1] + stats.smoothing_weight, row, nan)

    def target_gradient(stats: LossStats, target: Element, row: OptionValues) -> Real:
        logit, weight = target
        p = exp(divide_by_temperature(logit - stats.max, row) - stats.log_sum)
        # At a confident target p rounds to 1, but the other terms still tell 1 - p.
        one_minus_p = stats.sum_of_others * p if logit == stats.max else one - p
        smoothing = row.label_smoothing / real(row.classes) * weight if is_smoothed else zero
        label = stats.one_minus_smoothing * weight + smoothing
        other_labels = stats.smoothing_weight - smoothing
        return if_counted(other_labels * p - label * one_minus_p, row, nan)

    return RowOp(
        reduction=_smoothing_sums(math, fusion) if is_smoothed else max_and_others(math, fusion),
        finalize=math.jit(finalize),
        row_outputs={
            "out": math.jit(out),
            "target_weight": math.jit(target_weight),
            "label_sum": math.jit(label_sum),
            "target_gradient": math.jit(target_gradient),
        },
        prepare=weighted_logit if is_smoothed else prepare_logit(math, fusion),
        prepare_target=weighted_logit,
    )


def cross_entropy_backward(math: Math, fusion: Fusion) -> RowOp:
    """The gradient is `label_sum * p`, less each class's label. `p` is computed again."""
    forward = softmax(math, fusion)
    assert forward.output is not None
    probability = forward.output.function
    chain = chain_rule(math, fusion)
    to_input_gradient = chain.function
    real = math.real
    is_smoothed = fusion.has("label_smoothing")
    has_weight = fusion.has("weight")
    is_mean = fusion.has("divisor")
    zero = real(0)

    def output(
        element: Element, stats: SoftmaxStats, entry: OptionValues, row: OptionValues
    ) -> Real:
        gradient = row.label_sum * probability(element, stats, entry, row)
        if is_smoothed:
            per_class = row.label_smoothing / real(row.classes)
            gradient -= per_class * entry.weight if has_weight else per_class
        gradient = row.target_gradient if entry.is_target else gradient
        gradient *= row.upstream / row.divisor if is_mean else row.upstream
        return zero if row.targets == row.ignore_index else to_input_gradient(gradient, entry, row)

    fields = (*chain.fields, "is_target") + ("weight",) * (is_smoothed and has_weight)
    return forward._replace(output=ElementFunction(math.jit(output), fields))


def _smoothing_sums(math: Math, fusion: Fusion) -> Reduction:
    """Return `max_and_others` with the two more sums that label smoothing needs."""
    unsmoothed = max_and_others(math, fusion)
    summation = unsmoothed.thread_reduce
    rescale_others = unsmoothed.rescale
    assert isinstance(summation, Summation)
    assert rescale_others is not None
    accumulate_others = summation.accumulate
    zero = math.real(0)

    @math.jit
    def weighted_gap(weight: Real, row_max: Real, logit: Real) -> Real:
        return zero if weight == zero or logit == row_max else weight * (row_max - logit)

    def accumulate(sums: Sums, element: Element, row_max: Real, row: OptionValues) -> Sums:
        below_max, ties, gap_sum, weight_sum = sums
        logit, weight = element
        below_max, ties = accumulate_others((below_max, ties), element, row_max, row)
        gap_sum += weighted_gap(weight, row_max, logit)
        return below_max, ties, gap_sum, weight_sum + weight

    def to_state(row_max: Real, sums: Sums) -> SmoothingSums:
        below_max, ties, gap_sum, weight_sum = sums
        return SmoothingSums(row_max, below_max + ties, gap_sum, weight_sum)

    def rescale(state: SmoothingSums, row_max: Real, owns_max: bool, row: OptionValues) -> Sums:
        others = MaxAndOthers(state.max, state.sum_of_others)
        (sum_of_others,) = rescale_others(others, row_max, owns_max, row)
        gap_sum = state.gap_sum + weighted_gap(state.weight_sum, row_max, state.max)
        return sum_of_others, gap_sum, state.weight_sum

    identity = SmoothingSums(math.real(-np.inf), zero, zero, zero)
    start = (*summation.start, zero, zero)
    return max_then_sum(math, identity, accumulate, rescale, start=start, to_state=to_state)
