"""Cross entropy with probabilities `t` as targets, and its gradient.

With smoothing `s` over `n` classes of weights `w`, a class's label is `w * ((1 - s) * t + s / n)`.
The row outputs are those of `loss.py`. Every row counts 1 in a mean, as in PyTorch.
"""

from typing import NamedTuple

import numpy as np

from .fusion import Fusion
from .interface import Element, ElementFunction, Math, OptionValues, Real, RowOp
from .label_sums import LabelSums, label_sums
from .logits import GAP_SCALE, chain_rule, prepare_weighted_logit, temperature_divider
from .loss import class_counter, with_softmax_again, z_loss_terms


class SoftLossStats(NamedTuple):
    loss: Real
    label_sum: Real
    smoothing_share: Real  # s / n
    max: Real
    log_sum: Real


def soft_cross_entropy(math: Math, fusion: Fusion) -> RowOp:
    real = math.real
    log1p = math.log1p
    divide_by_temperature = temperature_divider(math, fusion)
    count_classes = class_counter(math, fusion)
    z_loss = z_loss_terms(math, fusion)
    is_smoothed = fusion.has("label_smoothing")
    hides = fusion.hides
    zero = real(0)
    one = real(1)
    neg_inf = real(-np.inf)
    gap_scale = real(GAP_SCALE)

    def finalize(own: LabelSums, state: LabelSums, row: OptionValues) -> SoftLossStats:
        if hides and state.max == neg_inf:  # No class has a label. A NaN stays.
            return SoftLossStats(state.sum_of_others - state.sum_of_others, zero, zero, zero, zero)
        log_sum = log1p(state.sum_of_others) + (state.max - state.max)  # NaN if that is infinite.
        label_sum = state.target_sum
        gap_sum = state.target_gap_sum
        share = zero
        if is_smoothed:
            share = row.label_smoothing / count_classes(state, row)
            label_sum = (one - row.label_smoothing) * label_sum + share * state.weight_sum
            gap_sum = (one - row.label_smoothing) * gap_sum + share / gap_scale * state.gap_sum
        penalty, slope = z_loss(state.max, log_sum, row)
        loss = label_sum * log_sum + divide_by_temperature(gap_sum, row) + penalty
        return SoftLossStats(loss, label_sum + slope, share, state.max, log_sum)

    return RowOp(
        reduction=label_sums(math, fusion),
        finalize=math.jit(finalize),
        row_outputs={
            "out": math.jit(lambda stats, target, row: stats.loss),
            "target_weight": math.jit(lambda stats, target, row: one),
            "label_sum": math.jit(lambda stats, target, row: stats.label_sum),
            "smoothing_share": math.jit(lambda stats, target, row: stats.smoothing_share),
            "row_max": math.jit(lambda stats, target, row: stats.max),
            "log_sum": math.jit(lambda stats, target, row: stats.log_sum),
        },
        prepare=_prepare_labels(math, fusion),
    )


def soft_cross_entropy_backward(math: Math, fusion: Fusion) -> RowOp:
    return with_softmax_again(math, fusion, soft_loss_gradient(math, fusion))


def soft_loss_gradient(math: Math, fusion: Fusion) -> ElementFunction:
    """As `loss_gradient`."""
    chain = chain_rule(math, fusion)
    to_input_gradient = chain.function
    is_smoothed = fusion.has("label_smoothing")
    has_weight = fusion.has("weight")
    is_mean = fusion.has("divisor")
    hides = fusion.hides
    zero = math.real(0)
    one = math.real(1)
    neg_inf = math.real(-np.inf)

    def gradient_of(
        logit: Real, p: Real, of_row: OptionValues, entry: OptionValues, row: OptionValues
    ) -> Real:
        label = entry.probabilities
        if is_smoothed:
            label = (one - row.label_smoothing) * label + of_row.smoothing_share
        if has_weight:
            label *= entry.weight
        gradient = of_row.label_sum * p - label
        gradient *= row.upstream / row.divisor if is_mean else row.upstream
        is_dropped = (hides and logit == neg_inf) | (row.upstream == zero)
        return zero if is_dropped else to_input_gradient(gradient, entry, row)

    fields = (*chain.fields, "probabilities", *fusion.among("weight"))
    return ElementFunction(math.jit(gradient_of), fields)


def _prepare_labels(math: Math, fusion: Fusion) -> ElementFunction:
    """Return the `prepare` that gives the elements of `label_sums`."""
    weighted = prepare_weighted_logit(math, fusion)
    to_weighted_logit = weighted.function
    is_smoothed = fusion.has("label_smoothing")

    def prepare(x: Real, is_loaded: bool, entry: OptionValues, row: OptionValues) -> Element:
        logit, weight = to_weighted_logit(x, is_loaded, entry, row)
        if is_smoothed:
            return logit, weight, weight * entry.probabilities
        return logit, weight * entry.probabilities

    return ElementFunction(math.jit(prepare), (*weighted.fields, "probabilities"))
