"""The options that turn an input into logits, and that a gradient passes back through.

A logit is held before its division by the temperature. Only its distance from the row's maximum is
divided, which keeps a low temperature accurate and finite.
"""

from functools import cache

import numpy as np

from .._options.table import is_per_element
from .._options.values import sizes_of
from .fusion import Fusion
from .interface import Element, ElementFunction, Function, Math, OptionValues, Real

# A mask may be written as the lowest finite logit, and two gaps that large overflow a sum whose
# mean is finite. So sums of gaps are held times this.
GAP_SCALE = 2.0**-32


@cache  # Operations then share the compiled function.
def temperature_divider(math: Math, fusion: Fusion) -> Function:
    """Return `divide_by_temperature(value, row)`."""
    divide = math.divide
    multiply = math.multiply
    has_temperature = fusion.has("temperature")
    must_round = fusion.batch_invariant  # One operation might fuse the product, and another not.
    is_unchecked = "temperature" in fusion.arrays  # The host cannot check an array on a GPU.
    tiny = math.real(float(math.limits.tiny))
    huge = math.real(float(math.limits.max))
    least, most = map(math.real, sizes_of("temperature", math.limits.dtype.name))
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
def tempered_exp(math: Math, fusion: Fusion) -> Function:
    """Return `exp_t(value, row)`, which is `exp(value / temperature)`."""
    exp = math.exp
    has_temperature = fusion.has("temperature")
    divide_by_temperature = temperature_divider(math, fusion)

    def exp_t(value: Real, row: OptionValues) -> Real:
        return exp(divide_by_temperature(value, row) if has_temperature else value)

    return math.jit(exp_t)


def sink_offset(math: Math, fusion: Fusion) -> Function:
    """Return `sink_minus_max(max, row)`, which is `sink - max / temperature`."""
    divide_by_temperature = temperature_divider(math, fusion)
    zero = math.real(0)
    neg_inf = math.real(-np.inf)

    def sink_minus_max(row_max: Real, row: OptionValues) -> Real:
        max_logit = divide_by_temperature(row_max, row)
        if row.sinks == neg_inf:
            return neg_inf
        return zero if row.sinks == max_logit else row.sinks - max_logit  # inf - inf is NaN.

    return math.jit(sink_minus_max)


def prepare_logit(math: Math, fusion: Fusion) -> ElementFunction | None:
    """Return the `prepare` that gives `(logit,)`, or `(logit, b)` in a call with `b`.

    A hidden element's logit is -inf. If the input is the logits already, there is no `prepare`.
    """
    if fusion.acting_as("linear", "nonlinear", "logit"):
        return _prepare(math, fusion, with_class_weight=False)
    return None


def prepare_any_logit(math: Math, fusion: Fusion) -> ElementFunction:
    """The same, but it returns a function even if the input is the logits already."""
    return _prepare(math, fusion, with_class_weight=False)


def prepare_weighted_logit(math: Math, fusion: Fusion) -> ElementFunction:
    """Return the `prepare` that gives `(logit, its class's weight)`. The default weight is 1."""
    return _prepare(math, fusion, with_class_weight=True)


def _prepare(math: Math, fusion: Fusion, *, with_class_weight: bool) -> ElementFunction:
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
        if has_threshold:  # A threshold of NaN makes the whole row NaN.
            return (logit if logit >= row.threshold else row.threshold - row.threshold + neg_inf,)
        return (logit,)

    fields = tuple(filter(is_per_element, fusion.acting_as("linear", "nonlinear", "logit")))
    fields += ("is_valid",) * is_causal + ("weight",) * has_weight
    return ElementFunction(math.jit(prepare), fields)


def _weight_moderator(math: Math, fusion: Fusion) -> Function:
    """Return the function that moves most of an extreme weight's size into its logit.

    Terms are taken relative to the largest logit. So a huge weight could overflow their sum, and a
    term that its weight makes the largest could underflow before it is weighted.
    """
    has_temperature = fusion.has("temperature")
    shift = float(round(np.log(math.limits.max) / 2))  # Two of these span the type's range.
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


def chain_rule(math: Math, fusion: Fusion) -> ElementFunction:
    """Return `to_input_gradient(gradient in a logit, entry, row)`.

    The slope of a nonlinear option depends on the input of the forward pass, `entry.logits`.
    """
    pull = gradient_puller(math, fusion)
    needs_input = bool(fusion.acting_as("nonlinear"))
    zero = math.real(0)

    def to_input_gradient(gradient: Real, entry: OptionValues, row: OptionValues) -> Real:
        return pull(gradient, entry.logits if needs_input else zero, row)

    return ElementFunction(math.jit(to_input_gradient), ("logits",) * needs_input)


def gradient_puller(math: Math, fusion: Fusion) -> Function:
    """Return `pull(gradient in a logit, x, row)`, which gives the gradient in the input `x`."""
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


def _softcap_slope(math: Math, fusion: Fusion) -> Function:
    softcap_tanh = _softcap_tanh(math, fusion)
    one = math.real(1)

    def softcap_slope(x: Real, row: OptionValues) -> Real:
        tanh = softcap_tanh(x, row)
        return (one - tanh) * (one + tanh)

    return math.jit(softcap_slope)


def _softcap_tanh(math: Math, fusion: Fusion) -> Function:
    tanh = math.tanh
    divide = math.divide
    has_scale = fusion.has("scale")
    one = math.real(1)

    def softcap_tanh(x: Real, row: OptionValues) -> Real:
        return tanh(x * divide(row.scale if has_scale else one, row.softcap))

    return math.jit(softcap_tanh)
