"""Cross entropy and its gradient, from one read of each row.

The gradient may overwrite the input, and a mean's gradient depends on every row's target. So a
first step, `at_targets`, reads one element of each row. The second step reduces the row as the loss
does, and makes the gradient from the exponentials that are still in registers.
"""

from typing import NamedTuple

from .fusion import Fusion
from .interface import Element, ElementFunction, Function, Math, OptionValues, Real, RowOp
from .label_sums import LabelSums
from .logits import prepare_weighted_logit, tempered_exp
from .loss import cross_entropy, loss_gradient
from .reductions import no_reduction
from .soft_loss import soft_cross_entropy, soft_loss_gradient
from .targets import target_checker


class Stats(NamedTuple):
    thread_max: Real
    factor: Real  # Turns exp(logit - thread_max) into a probability.
    # The rest are the row outputs of `loss.py`.
    loss: Real
    target_weight: Real
    label_sum: Real
    target_gradient: Real
    smoothing_share: Real


def at_targets(math: Math, fusion: Fusion) -> RowOp:
    """The result is each row's weight in a mean. Without `targets`, that is 1."""
    if_counted = target_checker(math)
    zero = math.real(0)
    one = math.real(1)
    of_any = RowOp(no_reduction(math), math.jit(lambda own, state, row: (one,)))
    if not fusion.has("targets"):
        return of_any._replace(row_outputs={"out": math.jit(lambda stats, target, row: one)})
    return of_any._replace(
        row_outputs={
            "out": math.jit(lambda stats, target, row: if_counted(target[1], row, zero)),
            "logit_at_target": math.jit(lambda stats, target, row: target[0]),
            "weight_at_target": math.jit(lambda stats, target, row: target[1]),
        },
        prepare_target=prepare_weighted_logit(math, fusion),
    )


def cross_entropy_and_gradient(math: Math, fusion: Fusion) -> RowOp:
    """The call has `probabilities`, or else `targets` and the row outputs of `at_targets`."""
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
    target_gradient_of = loss.row_outputs.get("target_gradient", label_sum_of)  # Unread if soft.
    share_of = loss.row_outputs["smoothing_share"]
    exp_t = tempered_exp(math, fusion)
    reciprocal = math.reciprocal
    zero = math.real(0)
    one = math.real(1)

    def finalize(own: LabelSums, state: LabelSums, row: OptionValues) -> Stats:
        stats = finalize_loss(own, state, row)
        target = (zero, one) if is_soft else (row.logit_at_target, row.weight_at_target)
        to_row_max = exp_t(own.max - state.max, row) + (state.max - state.max)  # NaN if infinite.
        return Stats(
            own.max,
            to_row_max * reciprocal(one + state.sum_of_others),
            loss_of(stats, target, row),
            weight_of(stats, target, row),
            label_sum_of(stats, target, row),
            target_gradient_of(stats, target, row),
            share_of(stats, target, row),
        )

    def output(element: Element, stats: Stats, entry: OptionValues, row: OptionValues) -> Real:
        # The same expression as in the reduction, so the compiler keeps that exponential.
        term = exp_t(element[0] - stats.thread_max, row)
        # A thread that holds only -inf has terms of NaN. A row's real NaN is in the factor too.
        p = stats.factor * (term if term > zero else zero)
        return gradient_of(element[0], p, stats, entry, row)

    def field(name: str) -> Function:
        k = Stats._fields.index(name)
        return math.jit(lambda stats, target, row: stats[k])

    return RowOp(
        reduction=loss.reduction,
        finalize=math.jit(finalize),
        output=ElementFunction(math.jit(output), gradient.fields),
        row_outputs={name: field(name) for name in Stats._fields[2:]},
        prepare=loss.prepare,
    )
