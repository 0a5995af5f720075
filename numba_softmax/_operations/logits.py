"""The options that turn an input into logits, and that a gradient passes back through.

    logit = softcap * tanh(scale * x / softcap) + bias,   or -inf if the element is *hidden*

An element is hidden by `where`, `causal` or a masked array's mask. In this folder a logit has not
yet been divided by the temperature. Only its *gap*, the distance from the row's maximum, is
divided. That keeps a low temperature accurate and finite.

Each function here is a factory: it reads a call's `Fusion` once, and returns a compiled function
in which the branches for absent options are gone.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from .._options.table import is_per_element
from .._options.values import magnitudes_of
from .fusion import Fusion
from .interface import Element, ElementFunction, Math, OptionValues, Prepare, Real

# A function of one number that also reads the row's options.
OfNumber = Callable[[Real, OptionValues], Real]
# From the gradient in a logit to the gradient in the input, given `entry` and `row`.
ToInputGradient = Callable[[Real, OptionValues, OptionValues], Real]

# Callers often mask a class by giving it the lowest finite logit. The sum of two gaps that large
# overflows, although the mean gap is finite. So the losses keep their sums of gaps multiplied by
# this factor.
GAP_SCALE = 2.0**-32


@cache  # So that operations share one compiled function.
def temperature_divider(math: Math, fusion: Fusion) -> OfNumber:
    """Return `divide_by_temperature(value, row)`, which does nothing if the call has none.

    It multiplies by the inverse of the temperature, which is computed once for a row. That inverse
    is clamped to the finite, normal numbers, so that a gap of 0 or infinity does not become NaN.
    """
    divide = math.divide
    multiply = math.multiply
    has_temperature = fusion.has("temperature")
    # The compiler might fuse the product into an FMA in one operation, and not in another.
    must_round = fusion.batch_invariant
    # The host cannot check an array that is on a GPU, so a bad value there makes its row NaN.
    is_unchecked = "temperature" in fusion.arrays
    tiny = math.real(float(math.limits.tiny))
    huge = math.real(float(math.limits.max))
    least, most = map(math.real, magnitudes_of("temperature", math.limits.dtype.name))
    one = math.real(1)
    nan = math.real(np.nan)

    def divide_by_temperature(value: Real, row: OptionValues) -> Real:
        if has_temperature:
            inverse = min(max(divide(one, row.temperature), tiny), huge)
            if is_unchecked:
                is_valid = (row.temperature >= least) & (row.temperature <= most)
                inverse = inverse if is_valid else nan
            return multiply(value, inverse) if must_round else value * inverse
        return value

    return math.jit(divide_by_temperature)


@cache
def tempered_exp(math: Math, fusion: Fusion) -> OfNumber:
    """Return `exp_t(value, row)`, which is `exp(value / temperature)`.

    `value` must be a logit less the maximum, since this does not check for overflow.
    """
    exp = math.exp_of_gap
    has_temperature = fusion.has("temperature")
    divide_by_temperature = temperature_divider(math, fusion)

    def exp_t(value: Real, row: OptionValues) -> Real:
        return exp(divide_by_temperature(value, row) if has_temperature else value)

    return math.jit(exp_t)


def sink_offset(math: Math, fusion: Fusion) -> OfNumber:
    """Return `sink_minus_max(max, row)`, which is `sink - max / temperature`.

    A row's *sink* adds `exp(sink)` to its sum. It is not divided by the temperature.
    """
    divide_by_temperature = temperature_divider(math, fusion)
    zero = math.real(0)
    neg_inf = math.real(-np.inf)

    def sink_minus_max(row_max: Real, row: OptionValues) -> Real:
        max_logit = divide_by_temperature(row_max, row)
        if row.sinks == neg_inf:
            return neg_inf
        return zero if row.sinks == max_logit else row.sinks - max_logit  # inf - inf is NaN.

    return math.jit(sink_minus_max)


def prepare_logit(math: Math, fusion: Fusion) -> ElementFunction[Prepare] | None:
    """Return the `prepare` that gives `(logit,)`, or `(logit, b)` in a call with weights `b`.

    Return None if no option changes the input, which is then the logits already.
    """
    if fusion.acting_as("linear", "nonlinear", "logit"):
        return _prepare(math, fusion, with_class_weight=False)
    return None


def prepare_any_logit(math: Math, fusion: Fusion) -> ElementFunction[Prepare]:
    """As `prepare_logit`, but return a function even if no option changes the input."""
    return _prepare(math, fusion, with_class_weight=False)


def prepare_weighted_logit(math: Math, fusion: Fusion) -> ElementFunction[Prepare]:
    """Return the `prepare` that gives `(logit, its class's weight)`. The default weight is 1."""
    return _prepare(math, fusion, with_class_weight=True)


def _prepare(math: Math, fusion: Fusion, *, with_class_weight: bool) -> ElementFunction[Prepare]:
    multiply = math.multiply
    softcap_tanh = _softcap_tanh(math, fusion)
    moderate_weight = _weight_moderator(math, fusion)
    has_scale = fusion.has("scale")
    has_softcap = fusion.has("softcap")
    has_bias = fusion.has("bias")
    has_where = fusion.has("where")
    has_mask = fusion.has("mask")
    has_y_mask = fusion.has("y_mask")
    has_b = fusion.has("b")
    has_threshold = fusion.has("threshold")
    has_weight = with_class_weight and fusion.has("weight")
    is_causal = fusion.causal
    zero = math.real(0)
    one = math.real(1)
    neg_inf = math.real(-np.inf)

    def prepare(x: Real, is_loaded: bool, entry: OptionValues, row: OptionValues) -> Element:
        logit = x
        if has_softcap:
            logit = multiply(row.softcap, softcap_tanh(x, row))
        elif has_scale:
            logit = multiply(x, row.scale)
        if has_bias:
            logit += entry.bias

        visible = is_loaded
        if has_where:
            visible &= entry.where != zero
        if has_mask:
            visible &= entry.mask == zero
        if has_y_mask:
            visible &= entry.y_mask == zero
        if is_causal:
            visible &= bool(entry.is_valid)
        if has_b:
            visible &= entry.b != zero
            return moderate_weight(logit, entry.b, row) if visible else (neg_inf, zero)
        if with_class_weight:
            weight = entry.weight if has_weight else one
            return logit if visible else neg_inf, weight if is_loaded else zero
        logit = logit if visible else neg_inf
        if has_threshold:
            # A logit that a filter drops becomes -inf, or NaN if the threshold is not finite.
            return (logit if logit >= row.threshold else row.threshold - row.threshold + neg_inf,)
        return (logit,)

    fields = tuple(filter(is_per_element, fusion.acting_as("linear", "nonlinear", "logit")))
    if is_causal:
        fields += ("is_valid",)
    if has_weight:
        fields += ("weight",)
    return ElementFunction(math.jit(prepare), fields)


def _weight_moderator(math: Math, fusion: Fusion) -> Callable[[Real, Real, OptionValues], Element]:
    """Return `moderate_weight(logit, weight, row)`, which brings an extreme weight `b` nearer to 1.

    It divides the weight by `exp(shift)` and adds `shift` to the logit, or the reverse, so that
    `weight * exp(logit)` stays the same. This is needed because terms are taken relative to the
    largest logit: a huge weight could overflow their sum, and a term that its weight makes the
    largest could underflow before it is weighted.
    """
    has_temperature = fusion.has("temperature")
    # The weight is moved at most twice, which brings even the largest float near to 1.
    shift = float(round(np.log(math.limits.max) / 2))
    large = math.real(np.exp(shift / 2))
    small = math.real(np.exp(-shift / 2))
    down = math.real(np.exp(-shift))
    up = math.real(np.exp(shift))
    step = math.real(shift)
    zero = math.real(0)
    one = math.real(1)

    @math.jit
    def moderate_once(weight: Real) -> tuple[Real, Real]:
        is_large = abs(weight) > large
        is_small = abs(weight) < small
        factor = down if is_large else up if is_small else one
        return weight * factor, step if is_large else -step if is_small else zero

    def moderate_weight(logit: Real, weight: Real, row: OptionValues) -> Element:
        weight, first = moderate_once(weight)
        weight, second = moderate_once(weight)
        moved = first + second
        return logit + (moved * row.temperature if has_temperature else moved), weight

    return math.jit(moderate_weight)


def chain_rule(math: Math, fusion: Fusion) -> ElementFunction[ToInputGradient]:
    """Return `to_input_gradient(gradient, entry, row)`, which passes a gradient back to the input.

    It calls the function of `gradient_puller`. The slope of a nonlinear option, such as `softcap`,
    depends on the forward pass's input. A backward pass with one gets that input as `entry.logits`.
    """
    pull = gradient_puller(math, fusion)
    needs_input = bool(fusion.acting_as("nonlinear"))
    zero = math.real(0)

    def to_input_gradient(gradient: Real, entry: OptionValues, row: OptionValues) -> Real:
        return pull(gradient, entry.logits if needs_input else zero, row)

    return ElementFunction(math.jit(to_input_gradient), ("logits",) if needs_input else ())


def gradient_puller(math: Math, fusion: Fusion) -> Callable[[Real, Real, OptionValues], Real]:
    """Return `pull(gradient, x, row)`, which passes a gradient back through the options.

    It takes the gradient in `logit / temperature`, and gives the gradient in the input `x`.
    """
    divide_by_temperature = temperature_divider(math, fusion)
    softcap_slope = _softcap_slope(math, fusion)
    has_scale = fusion.has("scale")
    has_softcap = fusion.has("softcap")

    def pull(gradient: Real, x: Real, row: OptionValues) -> Real:
        gradient = divide_by_temperature(gradient, row)
        if has_scale:
            gradient *= row.scale
        if has_softcap:
            gradient *= softcap_slope(x, row)
        return gradient

    return math.jit(pull)


def _softcap_slope(math: Math, fusion: Fusion) -> OfNumber:
    """Return `softcap_slope(x, row)`, the derivative of the cap: `1 - tanh**2`."""
    softcap_tanh = _softcap_tanh(math, fusion)
    one = math.real(1)

    def softcap_slope(x: Real, row: OptionValues) -> Real:
        tanh = softcap_tanh(x, row)
        return (one - tanh) * (one + tanh)

    return math.jit(softcap_slope)


def _softcap_tanh(math: Math, fusion: Fusion) -> OfNumber:
    """Return `softcap_tanh(x, row)`, which is `tanh(scale * x / softcap)`."""
    tanh = math.tanh
    divide = math.divide
    has_scale = fusion.has("scale")
    one = math.real(1)

    def softcap_tanh(x: Real, row: OptionValues) -> Real:
        return tanh(x * divide(row.scale if has_scale else one, row.softcap))

    return math.jit(softcap_tanh)
