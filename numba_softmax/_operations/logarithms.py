"""log_softmax and logsumexp, which stay accurate near 0."""

import math

from .fusion import Fusion
from .logits import on_load, thermal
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
    sums_as_totals,
    whole_summary,
)


def peak_and_rest(maths: Maths, fusion: Fusion) -> Reduction:
    """The summary is the maximum and the sum of the *other* terms, for `log1p` to take."""
    real, weigh = maths.real, thermal(maths, fusion).weigh
    bottom, zero, one = real(-math.inf), real(0), real(1)

    def add(sums: Sums, element: Element, peak: Real, row: Row) -> Sums:
        below, ties = sums
        term = weigh(element[0] - peak, row)
        if element[0] == peak:
            ties += one
        else:
            below += term
        return below, ties

    def rebase(summary: Summary, peak: Real, leads: bool, row: Row) -> tuple[Real]:
        own, rest = summary
        weight = weigh(zero if own == peak else own - peak, row)  # Infinities may tie.
        return (rest if leads else rest * weight + weight,)

    close = maths.jit(lambda peak, sums: (peak, sums[0] + sums[1]))
    return reduction(maths, (bottom, zero), Tally((zero, -one), maths.jit(add), close), rebase, 1)


def log_softmax(maths: Maths, fusion: Fusion) -> Steps:
    jit, real, exp, log1p = maths.jit, maths.real, maths.exp, maths.log1p
    (cool, _, lead), hides, sunk = thermal(maths, fusion), fusion.hides, fusion.has("sinks")
    bottom, zero, one = real(-math.inf), real(0), real(1)

    def finish(own: Summary, whole: Summary, row: Row) -> Rule:
        peak, rest = whole
        if hides and peak == bottom:
            return zero, rest - rest, zero  # Every result is -inf, unless a NaN was visible.
        gap = lead(peak, row) if sunk else bottom
        if not sunk:
            offset = log1p(rest)
        elif gap > zero:
            offset = gap + log1p((one + rest) * exp(-gap))
        else:
            offset = log1p(rest + exp(gap))
        # An infinite maximum makes the whole row NaN. The last number is the sink's share.
        return peak, offset + (peak - peak), one / (one + (one + rest) * exp(-gap))

    def result(element: Element, rule: Rule, entry: Entry, row: Row) -> Real:
        return cool(element[0] - rule[0], row) - rule[1]

    return Steps(
        peak_and_rest(maths, fusion),
        jit(finish),
        Hook(jit(result)),
        {"share": jit(lambda rule, picked, row: rule[2])},
        on_load(maths, fusion),
    )


def logsumexp(maths: Maths, fusion: Fusion) -> Steps:
    if fusion.has("b"):
        return _weighted_logsumexp(maths, fusion)
    jit, real, exp, log1p = maths.jit, maths.real, maths.exp, maths.log1p
    (cool, _, lead), sunk = thermal(maths, fusion), fusion.has("sinks")
    bottom, zero, one = real(-math.inf), real(0), real(1)

    @jit
    def out(rule: Rule, picked: None, row: Row) -> Real:
        peak, rest = rule
        if sunk:
            gap = lead(peak, row)
            if gap > zero:
                return row.sinks + log1p((one + rest) * exp(-gap))
            rest += exp(gap)
        return cool(peak, row) + log1p(rest)

    def sign(rule: Rule, picked: None, row: Row) -> Real:
        value = out(rule, picked, row)
        return one if value > bottom else zero if value == bottom else value

    reports, prepare = {"out": out, "sign": jit(sign)}, on_load(maths, fusion)
    return Steps(peak_and_rest(maths, fusion), jit(whole_summary), None, reports, prepare)


def _weighted_logsumexp(maths: Maths, fusion: Fusion) -> Steps:
    """The totals are the weights at the maximum, and the sum of the terms below it."""
    jit, real, exp, log, log1p = maths.jit, maths.real, maths.exp, maths.log, maths.log1p
    (cool, weigh, lead), sunk = thermal(maths, fusion), fusion.has("sinks")
    bottom, zero, one, nan = real(-math.inf), real(0), real(1), real(math.nan)
    signed = fusion.has("sign")

    def add(sums: Sums, element: Element, peak: Real, row: Row) -> Sums:
        (on_top, below, _), (x, weight) = sums, element
        term = weight * weigh(x - peak, row)
        if x == peak:
            on_top += weight
        else:
            below += term
        return on_top, below, zero

    def rebase(summary: Summary, peak: Real, leads: bool, row: Row) -> tuple[Real, Real, Real]:
        own, on_top, below, _ = summary
        if own == peak:
            return on_top, below, zero
        return zero, (on_top + below) * weigh(own - peak, row), zero

    def finish(own: Summary, whole: Summary, row: Row) -> Rule:
        """Return the logarithm of the sum's size, and the sum's sign."""
        peak, on_top, below, _ = whole
        top = cool(peak, row)
        if sunk:
            gap = lead(peak, row)
            if gap > zero:
                top, on_top, below = row.sinks, one, (on_top + below) * exp(-gap)
            else:
                below += exp(gap)
        total = on_top + below
        if abs(below + below) < abs(on_top):
            size = top + log(abs(on_top)) + log1p(below / on_top)
        else:
            size = top + log(abs(total))
        if size > bottom:
            return size, one if total > zero else -one
        return size, zero if size == bottom else nan

    def out(rule: Rule, picked: None, row: Row) -> Real:
        return rule[0] if signed or rule[1] >= zero else nan

    return Steps(
        reduction(maths, (bottom, zero, zero, zero), sums_as_totals(maths, 3, add), rebase),
        jit(finish),
        reports={"out": jit(out), "sign": jit(lambda rule, picked, row: rule[1])},
        prepare=on_load(maths, fusion),
    )
