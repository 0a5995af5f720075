"""The options that turn an input into logits, and that a gradient passes back through.

Values are held before the division by the temperature. Only gaps below the peak are divided, which
keeps a low temperature accurate and finite.
"""

import math
from typing import NamedTuple

import numpy as np

from .fusion import Fusion
from .steps import Entry, Function, Hook, Maths, Real, Row

_ON_LOAD = ("bias", "where", "mask", "causal", "b")


class Thermal(NamedTuple):
    """Functions of a number and a row."""

    cool: Function  # Divide by the temperature.
    weigh: Function  # The exponential of that.
    lead: Function  # How far the sink is above a peak, once that is cooled.


def thermal(maths: Maths, fusion: Fusion) -> Thermal:
    jit, real, exp, quotient = maths.jit, maths.real, maths.exp, maths.quotient
    tempered, unchecked = fusion.has("temperature"), "temperature" in fusion.arrays
    tiny, huge = real(np.finfo(real).tiny), real(np.finfo(real).max)
    zero, one, infinity, nan = real(0), real(1), real(math.inf), real(math.nan)

    @jit
    def cool(gap: Real, row: Row) -> Real:
        if tempered:
            coldness = min(max(quotient(one, row.temperature), tiny), huge)
            if unchecked:
                coldness = (
                    coldness if (row.temperature > zero) & (row.temperature < infinity) else nan
                )
            return gap * coldness
        return gap

    def weigh(gap: Real, row: Row) -> Real:
        return exp(cool(gap, row) if tempered else gap)

    def lead(peak: Real, row: Row) -> Real:
        top = cool(peak, row)
        if row.sinks == -infinity:
            return row.sinks
        return zero if row.sinks == top else row.sinks - top

    return Thermal(cool, jit(weigh), jit(lead))


def preparer(maths: Maths, fusion: Fusion, weighted: bool = False) -> Hook:
    """Return the hook that makes an element a logit. Its weight is `b`, a class's weight or 1."""
    real, product, squash = maths.real, maths.product, _squasher(maths, fusion)
    bottom, zero, one = real(-math.inf), real(0), real(1)
    scaled, capped = fusion.has("scale"), fusion.has("softcap")
    biased, has_where, has_mask, causal, has_b = map(fusion.has, _ON_LOAD)
    has_weight = weighted and fusion.has("weight")

    def prepare(x: Real, inside: bool, entry: Entry, row: Row) -> tuple[Real, Real]:
        logit, visible = x, inside
        if capped:
            logit = product(row.softcap, squash(x, row))
        elif scaled:
            logit = product(x, row.scale)
        if biased:
            logit += entry.bias
        if has_where:
            visible &= entry.where != zero
        if has_mask:
            visible &= entry.mask == zero
        if causal:
            visible &= entry.causal
        if has_b:
            visible &= entry.b != zero
            return (logit, entry.b) if visible else (bottom, zero)
        weight = entry.weight if has_weight else one
        return logit if visible else bottom, weight if inside else zero

    return Hook(maths.jit(prepare), fusion.among(*_ON_LOAD) + ("weight",) * has_weight)


def on_load(maths: Maths, fusion: Fusion) -> Hook | None:
    """Return the preparer, or None if the input is the logits already."""
    return preparer(maths, fusion) if fusion.among("scale", "softcap", *_ON_LOAD) else None


def chain(maths: Maths, fusion: Fusion) -> Hook:
    """Return the hook that takes a gradient in the logits back to the input, `entry.logits`."""
    cool, squash, one = thermal(maths, fusion).cool, _squasher(maths, fusion), maths.real(1)
    scaled, capped = fusion.has("scale"), fusion.has("softcap")

    def back(gradient: Real, entry: Entry, row: Row) -> Real:
        gradient = cool(gradient, row)
        if scaled:
            gradient *= row.scale
        if capped:
            squashed = squash(entry.logits, row)
            gradient *= (one - squashed) * (one + squashed)
        return gradient

    return Hook(maths.jit(back), ("logits",) * capped)


def _squasher(maths: Maths, fusion: Fusion) -> Function:
    scaled, one, tanh, quotient = fusion.has("scale"), maths.real(1), maths.tanh, maths.quotient

    def squash(x: Real, row: Row) -> Real:
        return tanh(x * quotient(row.scale if scaled else one, row.softcap))

    return maths.jit(squash)
