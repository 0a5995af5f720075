"""Cross entropy for each row, and its gradient.

With smoothing `s` over `n` classes of weights `w`, the loss at target `t` is
`(1 - s) * w[t] * -log p[t] + s / n * sum(w * -log p)`. Each row also reports `counted`, its weight
in a mean, and `mass`, the sum of the factors on `-log p`, which the gradient needs.
"""

import math

from .fusion import Fusion
from .logarithms import peak_and_rest
from .logits import chain, on_load, preparer, thermal
from .softmax import probabilities
from .steps import (
    Element,
    Entry,
    Hook,
    Maths,
    Real,
    Reduction,
    Row,
    Rule,
    Steps,
    Summary,
    Sums,
    Tally,
    reduction,
)


def cross_entropy(maths: Maths, fusion: Fusion) -> Steps:
    jit, real, log1p, cool = maths.jit, maths.real, maths.log1p, thermal(maths, fusion).cool
    smoothed, weighted = fusion.has("label_smoothing"), preparer(maths, fusion, weighted=True)
    zero, one, nan = real(0), real(1), real(math.nan)

    def finish(own: Summary, whole: Summary, row: Row) -> Rule:
        """Return the peak and its `-log p`; then the smoothing's loss, its mass, and `1 - s`."""
        peak, offset = whole[0], log1p(whole[1]) + (whole[0] - whole[0])
        if smoothed:
            _, _, spread, weights = whole
            each = row.label_smoothing / real(row.classes)
            loss = each * (weights * offset + cool(spread, row))
            return peak, offset, loss, each * weights, one - row.label_smoothing
        return peak, offset, zero, zero, one

    @jit
    def if_valid(value: Real, row: Row, otherwise: Real) -> Real:
        if row.targets == row.ignore_index:
            return zero
        return value if 0 <= row.targets < row.classes else otherwise

    def out(rule: Rule, picked: tuple[Real, Real], row: Row) -> Real:
        (peak, offset, smoothing, _, kept), (logit, weight) = rule, picked
        return if_valid(kept * weight * (cool(peak - logit, row) + offset) + smoothing, row, nan)

    def counted(rule: Rule, picked: tuple[Real, Real], row: Row) -> Real:
        return if_valid(picked[1], row, zero)

    def mass(rule: Rule, picked: tuple[Real, Real], row: Row) -> Real:
        return if_valid(rule[4] * picked[1] + rule[3], row, nan)

    return Steps(
        _with_spread(maths, fusion) if smoothed else peak_and_rest(maths, fusion),
        jit(finish),
        reports={"out": jit(out), "counted": jit(counted), "mass": jit(mass)},
        prepare=weighted if smoothed else on_load(maths, fusion),
        pick=weighted,
    )


def cross_entropy_backward(maths: Maths, fusion: Fusion) -> Steps:
    """The gradient is `mass * p`, less each class's own factor. `p` is worked out afresh."""
    (steps, probability), (back, fields) = probabilities(maths, fusion), chain(maths, fusion)
    smoothed, has_weight, averaged = map(fusion.has, ("label_smoothing", "weight", "divisor"))
    real, zero, one = maths.real, maths.real(0), maths.real(1)

    def result(element: Element, rule: Rule, entry: Entry, row: Row) -> Real:
        factor = row.counted if entry.targets else zero
        if smoothed:
            each = row.label_smoothing / real(row.classes)
            factor *= one - row.label_smoothing
            factor += each * entry.weight if has_weight else each
        gain = row.upstream / row.divisor if averaged else row.upstream
        gradient = gain * (row.mass * probability(element, rule, entry, row) - factor)
        return zero if row.targets == row.ignore_index else back(gradient, entry, row)

    fields += ("targets", *["weight"] * (smoothed and has_weight))
    return steps._replace(result=Hook(maths.jit(result), fields))


def _with_spread(maths: Maths, fusion: Fusion) -> Reduction:
    """Add two totals to `peak_and_rest`: `sum(w * (peak - x))` and `sum(w)`."""
    pair, zero = peak_and_rest(maths, fusion), maths.real(0)
    (start, add_pair, close_pair), rebase_pair = pair.tally, pair.rebase

    @maths.jit
    def drop(weight: Real, peak: Real, below: Real) -> Real:
        return zero if weight == zero or below == peak else weight * (peak - below)

    def add(sums: Sums, element: Element, peak: Real, row: Row) -> Sums:
        (below, ties, spread, weights), (x, weight) = sums, element
        below, ties = add_pair((below, ties), element, peak, row)
        return below, ties, spread + drop(weight, peak, x), weights + weight

    def close(peak: Real, sums: Sums) -> Summary:
        return *close_pair(peak, (sums[0], sums[1])), sums[2], sums[3]

    def rebase(summary: Summary, peak: Real, leads: bool, row: Row) -> tuple[Real, Real, Real]:
        own, rest, spread, weights = summary
        (rest,) = rebase_pair((own, rest), peak, leads, row)
        return rest, spread + drop(weights, peak, own), weights

    tally = Tally((*start, zero, zero), maths.jit(add), maths.jit(close))
    return reduction(maths, (*pair.empty, zero, zero), tally, rebase, pair.omitted)
