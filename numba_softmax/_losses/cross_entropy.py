"""Cross entropy for each row, and its gradient.

The file has three parts: targets that are class indices, targets that are probabilities, and the
operation that gives the loss and its gradient together.

With smoothing `s` over `n` classes of weights `w`, the loss at the target index `t` is
`(1 - s) * w[t] * -log p[t] + s / n * sum(w * -log p)`. The whole factor on a class's `-log p` is
that class's *label*. Hidden classes do not count in `n`. The gradient in a logit is then
`sum(labels) * p - label`.

The result is the loss. The other row outputs are for a mean, and for the backward pass:

    target_weight      `w[t]`, the row's weight in a mean
    label_sum          the factor on `p` in the gradient: `sum(labels)`, plus the slope of `z_loss`
    target_gradient    the gradient in the target's logit, which is computed without cancellation
    smoothing_share    `s / n`, for a backward pass that cannot tell `n` from the row's length
    row_max, log_sum   these give `p` to a backward pass that sees only a shard of the row
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._operations.fusion import Fusion
from .._operations.interface import (
    Element,
    ElementFunction,
    Math,
    OptionValues,
    Prepare,
    Real,
    Reduction,
    RowOp,
    RowOutput,
    RowStats,
)
from .._operations.logits import (
    GAP_SCALE,
    chain_rule,
    prepare_logit,
    prepare_weighted_logit,
    temperature_divider,
    tempered_exp,
)
from .._operations.reductions import no_reduction, stat
from .._operations.softmax import max_and_others, softmax_again
from .label_sums import LabelSums, label_sums, smoothing_sums
from .targets import counted_stat, target_checker


class LossGradient(Protocol):
    def __call__(
        self, logit: Real, p: Real, forward: Any, entry: OptionValues, row: OptionValues, /
    ) -> Real:
        """Return the gradient in the input at one class, whose probability is `p`.

        `forward` is any named tuple that has the forward pass's row outputs as fields.
        """


class LossStats(NamedTuple):
    max: Real
    sum_of_others: Real
    log_sum: Real
    smoothing_loss: Real  # s / n * sum(w * -log p)
    smoothing_weight: Real  # s / n * sum(w)
    one_minus_smoothing: Real
    smoothing_share: Real  # s / n


def cross_entropy(math: Math, fusion: Fusion) -> RowOp:
    """The loss of each row. The `target` of its row outputs is `(logit, weight)` at class `t`."""
    real = math.real
    exp = math.exp
    log1p = math.log1p
    divide_by_temperature = temperature_divider(math, fusion)
    weighted_logit = prepare_weighted_logit(math, fusion)
    if_counted = target_checker(math)
    count_classes = class_counter(math, fusion)
    z_loss = z_loss_terms(math, fusion)
    is_smoothed = fusion.has("label_smoothing")
    has_z_loss = fusion.has("z_loss")
    hides = fusion.hides
    zero = real(0)
    one = real(1)
    neg_inf = real(-np.inf)
    nan = real(np.nan)
    gap_scale = real(GAP_SCALE)

    def finalize(own: LabelSums, state: LabelSums, row: OptionValues) -> LossStats:
        # Without smoothing the state is a `MaxAndOthers`, and has only the first two fields.
        if hides and state.max == neg_inf:
            # The whole row is hidden, and so is its target. This is 0, or NaN if a NaN was visible.
            log_sum = state.sum_of_others - state.sum_of_others
            return LossStats(zero, zero, log_sum, zero, zero, one, zero)
        log_sum = log1p(state.sum_of_others) + (state.max - state.max)  # NaN for an infinite max.
        if is_smoothed:
            per_class = row.label_smoothing / count_classes(state, row)
            weight = per_class * state.weight_sum
            mean_gap = divide_by_temperature(state.gap_sum, row) * (per_class / gap_scale)
            return LossStats(
                max=state.max,
                sum_of_others=state.sum_of_others,
                log_sum=log_sum,
                smoothing_loss=weight * log_sum + mean_gap,
                smoothing_weight=weight,
                one_minus_smoothing=one - row.label_smoothing,
                smoothing_share=per_class,
            )
        return LossStats(state.max, state.sum_of_others, log_sum, zero, zero, one, zero)

    def out(stats: LossStats, target: Element, row: OptionValues) -> Real:
        logit, weight = target
        minus_log_p = divide_by_temperature(stats.max - logit, row) + stats.log_sum
        loss = stats.one_minus_smoothing * weight * minus_log_p + stats.smoothing_loss
        if has_z_loss:
            loss += z_loss(stats.max, stats.log_sum, row)[0]
        return if_counted(loss, row, nan)

    def target_weight(stats: LossStats, target: Element, row: OptionValues) -> Real:
        return if_counted(target[1], row, zero)

    def label_sum(stats: LossStats, target: Element, row: OptionValues) -> Real:
        total = stats.one_minus_smoothing * target[1] + stats.smoothing_weight
        if has_z_loss:
            total += z_loss(stats.max, stats.log_sum, row)[1]
        return if_counted(total, row, nan)

    def target_gradient(stats: LossStats, target: Element, row: OptionValues) -> Real:
        logit, weight = target
        p = exp(divide_by_temperature(logit - stats.max, row) - stats.log_sum)
        # If the target is very likely, p rounds to 1. The sum of the other terms still gives 1 - p.
        one_minus_p = stats.sum_of_others * p if logit == stats.max else one - p
        smoothing = stats.smoothing_share * weight if is_smoothed else zero
        label = stats.one_minus_smoothing * weight + smoothing
        other_labels = stats.smoothing_weight - smoothing
        if has_z_loss:
            other_labels += z_loss(stats.max, stats.log_sum, row)[1]
        return if_counted(other_labels * p - label * one_minus_p, row, nan)

    return RowOp(
        reduction=_reduction(math, fusion),
        finalize=math.jit(finalize),
        row_outputs={
            "out": math.jit(out),
            "target_weight": math.jit(target_weight),
            "label_sum": math.jit(label_sum),
            "target_gradient": math.jit(target_gradient),
            "smoothing_share": counted_stat(math, LossStats, "smoothing_share"),
            "row_max": counted_stat(math, LossStats, "max"),
            "log_sum": counted_stat(math, LossStats, "log_sum"),
        },
        prepare=weighted_logit if is_smoothed else prepare_logit(math, fusion),
        prepare_target=weighted_logit,
    )


def cross_entropy_backward(math: Math, fusion: Fusion) -> RowOp:
    return with_softmax_again(math, fusion, loss_gradient(math, fusion))


def loss_gradient(
    math: Math, fusion: Fusion, *, has_share: bool = False
) -> ElementFunction[LossGradient]:
    """Return the gradient for index targets: `label_sum * p`, less the class's label.

    `has_share` says that `forward` has `smoothing_share`, even though the call has no such option.
    """
    chain = chain_rule(math, fusion)
    to_input_gradient = chain.function
    real = math.real
    is_smoothed = fusion.has("label_smoothing")
    has_weight = fusion.has("weight")
    is_mean = fusion.has("divisor")
    has_share |= fusion.has("smoothing_share")
    hides = fusion.hides
    zero = real(0)
    neg_inf = real(-np.inf)

    def gradient_of(
        logit: Real, p: Real, forward: OptionValues, entry: OptionValues, row: OptionValues
    ) -> Real:
        gradient = forward.label_sum * p
        if is_smoothed:
            per_class = (
                forward.smoothing_share if has_share else row.label_smoothing / real(row.classes)
            )
            gradient -= per_class * entry.weight if has_weight else per_class
        gradient = forward.target_gradient if entry.is_target else gradient
        gradient *= row.upstream / row.divisor if is_mean else row.upstream
        if hides and logit == neg_inf:
            return zero
        is_dropped = (row.targets == row.ignore_index) | (row.upstream == zero)
        return zero if is_dropped else to_input_gradient(gradient, entry, row)

    fields = (*chain.fields, "is_target")
    if is_smoothed and has_weight:
        fields += ("weight",)
    return ElementFunction(math.jit(gradient_of), fields)


def with_softmax_again(
    math: Math, fusion: Fusion, gradient: ElementFunction[LossGradient]
) -> RowOp:
    """Return the backward pass that computes `p` again. `row` has the forward pass's outputs."""
    forward = softmax_again(math, fusion)
    assert forward.output is not None
    probability = forward.output.function
    gradient_of = gradient.function

    def output(element: Element, stats: RowStats, entry: OptionValues, row: OptionValues) -> Real:
        return gradient_of(element[0], probability(element, stats, entry, row), row, entry, row)

    return forward._replace(output=ElementFunction(math.jit(output), gradient.fields))


def z_loss_terms(
    math: Math, fusion: Fusion
) -> Callable[[Real, Real, OptionValues], tuple[Real, Real]]:
    """Return `z_loss(max, log_sum, row)`: `z_loss * logsumexp**2`, and its slope in logsumexp."""
    divide_by_temperature = temperature_divider(math, fusion)
    has_z_loss = fusion.has("z_loss")
    zero = math.real(0)

    def z_loss(row_max: Real, log_sum: Real, row: OptionValues) -> tuple[Real, Real]:
        if has_z_loss:
            logsumexp = divide_by_temperature(row_max, row) + log_sum
            half_slope = row.z_loss * logsumexp
            return half_slope * logsumexp, half_slope + half_slope
        return zero, zero

    return math.jit(z_loss)


def class_counter(math: Math, fusion: Fusion) -> Callable[[LabelSums, OptionValues], Real]:
    """Return `count_classes(state, row)`: how many classes share the smoothing."""
    real = math.real
    if _state_counts_classes(fusion):
        return math.jit(lambda state, row: state.classes)
    return math.jit(lambda state, row: real(row.classes))


def _state_counts_classes(fusion: Fusion) -> bool:
    """Whether the state must count the classes, because the row's length is not their number.

    That is so if an option hides some. It is also so with `first_class`, where other ranks hold the
    rest of each row.
    """
    return fusion.hides or fusion.has("first_class")


def _reduction(math: Math, fusion: Fusion) -> Reduction:
    if not fusion.has("label_smoothing"):
        return max_and_others(math, fusion)
    return (label_sums if _state_counts_classes(fusion) else smoothing_sums)(math, fusion)


# ---- Targets that are probabilities
#
# A class with the target probability `t` has the label `w * ((1 - s) * t + s / n)`. The row outputs
# are those above, except `target_gradient`. Every row has the weight 1 in a mean, as in PyTorch.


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
        if hides and state.max == neg_inf:
            # The whole row is hidden, so no class has a label. The loss is 0, or NaN if a NaN was
            # visible.
            return SoftLossStats(state.sum_of_others - state.sum_of_others, zero, zero, zero, zero)
        log_sum = log1p(state.sum_of_others) + (state.max - state.max)  # NaN for an infinite max.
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

    def target_weight(stats: SoftLossStats, target: None, row: OptionValues) -> Real:
        return one

    return RowOp(
        reduction=label_sums(math, fusion),
        finalize=math.jit(finalize),
        row_outputs={
            "out": stat(math, SoftLossStats, "loss"),
            "target_weight": math.jit(target_weight),
            "label_sum": stat(math, SoftLossStats, "label_sum"),
            "smoothing_share": stat(math, SoftLossStats, "smoothing_share"),
            "row_max": stat(math, SoftLossStats, "max"),
            "log_sum": stat(math, SoftLossStats, "log_sum"),
        },
        prepare=_prepare_labels(math, fusion),
    )


def soft_cross_entropy_backward(math: Math, fusion: Fusion) -> RowOp:
    return with_softmax_again(math, fusion, soft_loss_gradient(math, fusion))


def soft_loss_gradient(math: Math, fusion: Fusion) -> ElementFunction[LossGradient]:
    """Return the gradient for probability targets: `label_sum * p`, less the class's label."""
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
        logit: Real, p: Real, forward: OptionValues, entry: OptionValues, row: OptionValues
    ) -> Real:
        label = entry.probabilities
        if is_smoothed:
            label = (one - row.label_smoothing) * label + forward.smoothing_share
        if has_weight:
            label *= entry.weight
        gradient = forward.label_sum * p - label
        gradient *= row.upstream / row.divisor if is_mean else row.upstream
        is_dropped = (hides and logit == neg_inf) | (row.upstream == zero)
        return zero if is_dropped else to_input_gradient(gradient, entry, row)

    fields = (*chain.fields, "probabilities", *fusion.among("weight"))
    return ElementFunction(math.jit(gradient_of), fields)


def _prepare_labels(math: Math, fusion: Fusion) -> ElementFunction[Prepare]:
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


# ---- The loss and its gradient together, from one read of each row
#
# This takes two steps. The gradient may overwrite the input, so the logit at the target must be
# read before any thread stores. And the gradient of a mean is divided by the sum of all the rows'
# weights. So the first step, `at_targets`, reads one element of each row. The second reduces the
# row as the loss does, and makes the gradient from the exponentials that are still in registers.


class LossAndGradientStats(NamedTuple):
    thread_max: Real  # The maximum of the elements that this thread holds.
    factor: Real  # Turns exp(logit - thread_max) into a probability.
    # The rest are the loss and its other row outputs: see the top of this file.
    loss: Real
    target_weight: Real
    label_sum: Real
    target_gradient: Real
    smoothing_share: Real


def at_targets(math: Math, fusion: Fusion) -> RowOp:
    """Read the logit and the weight at each row's target, and nothing else of the row.

    The result is the row's weight in a mean. With probability targets that is always 1.
    """
    if_counted = target_checker(math)
    zero = math.real(0)
    one = math.real(1)
    base = RowOp(no_reduction(math), finalize=math.jit(lambda own, state, row: (one,)))
    if not fusion.has("targets"):
        return base._replace(row_outputs={"out": math.jit(lambda stats, target, row: one)})
    logit = math.jit(lambda stats, target, row: target[0])
    weight = math.jit(lambda stats, target, row: target[1])
    counted_weight = math.jit(lambda stats, target, row: if_counted(target[1], row, zero))
    return base._replace(
        row_outputs={"out": counted_weight, "logit_at_target": logit, "weight_at_target": weight},
        prepare_target=prepare_weighted_logit(math, fusion),
    )


def cross_entropy_and_gradient(math: Math, fusion: Fusion) -> RowOp:
    """The result is the gradient in the input, and the loss is the row output "loss".

    The call's options include `probabilities`, or else `targets` and what `at_targets` gave.
    """
    is_soft = fusion.has("probabilities")
    if is_soft:
        loss, gradient = soft_cross_entropy(math, fusion), soft_loss_gradient(math, fusion)
    else:
        loss, gradient = cross_entropy(math, fusion), loss_gradient(math, fusion, has_share=True)
    finalize_loss = loss.finalize
    gradient_of = gradient.function
    loss_of = loss.row_outputs["out"]
    weight_of = loss.row_outputs["target_weight"]
    label_sum_of = loss.row_outputs["label_sum"]
    # Probability targets have no such output and never read the field, so any function will do.
    target_gradient_of = loss.row_outputs.get("target_gradient", label_sum_of)
    share_of = loss.row_outputs["smoothing_share"]
    exp_t = tempered_exp(math, fusion)
    reciprocal = math.reciprocal
    zero = math.real(0)
    one = math.real(1)

    def finalize(own: LabelSums, state: LabelSums, row: OptionValues) -> LossAndGradientStats:
        stats = finalize_loss(own, state, row)
        target = (zero, one) if is_soft else (row.logit_at_target, row.weight_at_target)
        # The second term makes the whole row NaN if its maximum is infinite.
        to_row_max = exp_t(own.max - state.max, row) + (state.max - state.max)
        return LossAndGradientStats(
            thread_max=own.max,
            factor=to_row_max * reciprocal(one + state.sum_of_others),
            loss=loss_of(stats, target, row),
            target_weight=weight_of(stats, target, row),
            label_sum=label_sum_of(stats, target, row),
            target_gradient=target_gradient_of(stats, target, row),
            smoothing_share=share_of(stats, target, row),
        )

    def output(
        element: Element, stats: LossAndGradientStats, entry: OptionValues, row: OptionValues
    ) -> Real:
        # The same expression as in the reduction, so the compiler keeps that exponential.
        term = exp_t(element[0] - stats.thread_max, row)
        # A thread that holds only -inf gets terms of NaN, which must count as 0. That hides no NaN
        # of the input's, since such a NaN has reached `factor` through the row's sum.
        p = stats.factor * (term if term > zero else zero)
        return gradient_of(element[0], p, stats, entry, row)

    def field(name: str) -> RowOutput:
        k = LossAndGradientStats._fields.index(name)
        return math.jit(lambda stats, target, row: stats[k])

    return RowOp(
        reduction=loss.reduction,
        finalize=math.jit(finalize),
        output=ElementFunction(math.jit(output), gradient.fields),
        row_outputs={name: field(name) for name in LossAndGradientStats._fields[2:]},
        prepare=loss.prepare,
    )
