"""The entropy of a row's softmax.

With `gap = (max - logit) / temperature` and `total = sum(exp(-gap))`, the entropy is
`log(total) + sum(gap * exp(-gap)) / total`. Neither part is negative, so nothing cancels.

`math.exp` gives 0 in place of a subnormal number, but such terms can add up to a normal entropy.
So the sums are held times `BOOST`, and `exp(-gap)` is applied as two factors of its square root.
"""

from typing import NamedTuple

import numpy as np

from .fusion import Fusion
from .interface import Element, Math, OptionValues, Real, RowOp, Sums
from .logits import prepare_logit, temperature_divider
from .reductions import max_then_sum

BOOST = 2.0**40


class EntropyState(NamedTuple):
    max: Real
    ties: Real  # How many logits equal the maximum. Their terms would round the next away.
    below_max: Real  # The sum of exp(-gap) over the other logits,
    gap_sum: Real  # and of gap * exp(-gap).


class EntropyStats(NamedTuple):
    max: Real
    sum_of_others: Real  # Of exp(-gap) without the maximum's 1, and so -1 for an empty row.
    log_sum: Real
    mean_gap: Real  # Under the softmax.


def entropy(math: Math, fusion: Fusion) -> RowOp:
    exp = math.exp
    log1p = math.log1p
    divide_by_temperature = temperature_divider(math, fusion)
    zero = math.real(0)
    one = math.real(1)
    minus_half = math.real(-0.5)
    boost = math.real(BOOST)
    unboost = math.real(1 / BOOST)
    huge = math.real(float(math.limits.max))
    of_empty_row = zero if fusion.hides else math.real(np.nan)

    @math.jit
    def gap_and_root(logit: Real, row_max: Real, row: OptionValues) -> tuple[Real, Real]:
        gap = divide_by_temperature(row_max - logit, row)
        return min(gap, huge), exp(minus_half * gap)  # An infinite gap times 0 would be NaN.

    def accumulate(sums: Sums, element: Element, row_max: Real, row: OptionValues) -> Sums:
        gap, root = gap_and_root(element[0], row_max, row)
        term = boost * root * root
        is_tie = gap == zero
        return (
            sums[0] + (one if is_tie else zero),
            sums[1] + (zero if is_tie else term),
            sums[2] + gap * term,
        )

    def rescale(state: EntropyState, row_max: Real, owns_max: bool, row: OptionValues) -> Sums:
        gap, root = gap_and_root(state.max, row_max, row)
        is_tie = gap == zero
        total = (boost * state.ties + state.below_max) * root * root
        return (
            state.ties if is_tie else zero,
            state.below_max if is_tie else total,
            state.gap_sum * root * root + gap * total,
        )

    def finalize(own: EntropyState, state: EntropyState, row: OptionValues) -> EntropyStats:
        total = boost * state.ties + state.below_max
        if total == zero:
            return EntropyStats(state.max, -one, of_empty_row, zero)
        others = (state.ties - one) + unboost * state.below_max
        return EntropyStats(state.max, others, log1p(others), state.gap_sum / total)

    identity = EntropyState(max=math.lowest, ties=zero, below_max=zero, gap_sum=zero)
    return RowOp(
        reduction=max_then_sum(math, identity, accumulate, rescale),
        finalize=math.jit(finalize),
        row_outputs={
            "out": math.jit(lambda stats, target, row: stats.log_sum + stats.mean_gap),
            "row_max": math.jit(lambda stats, target, row: stats.max),
            "log_sum": math.jit(lambda stats, target, row: stats.log_sum),
            "mean_gap": math.jit(lambda stats, target, row: stats.mean_gap),
        },
        prepare=prepare_logit(math, fusion),
    )
