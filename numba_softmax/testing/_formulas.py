"""The textbook formulas in extended precision. They share no code with the kernels' maths.

Each takes the arguments of the public function of its name, as NumPy arrays and numbers.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Values = NDArray[Any]
Axis = Any
LOGIT_OPTIONS = ("scale", "softcap", "bias", "where", "causal", "temperature")


class Exact(NamedTuple):
    result: Values
    terms: Values  # The size of the largest term that went into each element.


def extended(array: ArrayLike) -> Values:
    """Convert to long double, by way of float64, since bfloat16 has no direct conversion."""
    array = np.asarray(array)
    return (array if array.dtype == np.longdouble else array.astype(np.float64)).astype(
        np.longdouble
    )


def logits(
    x: Values,
    scale: float = 1,
    softcap: float | None = None,
    bias: ArrayLike = 0,
    where: ArrayLike = True,
    causal: bool = False,
    temperature: ArrayLike = 1,
) -> Values:
    z = extended(x) * scale
    visible = np.asarray(where) & ~np.ma.getmaskarray(x)
    if softcap:
        z = softcap * np.tanh(z / softcap)
    if causal:
        queries, keys = z.shape[-2:]
        visible = visible & np.tri(queries, keys, keys - queries, bool)
    return np.where(visible, (z + extended(bias)) / extended(temperature), -np.inf)


def logits_among(x: Values, options: dict[str, Any]) -> Values:
    return logits(x, **{name: options[name] for name in LOGIT_OPTIONS if name in options})


def _along(x: Values, axis: Axis) -> dict[str, Any]:
    return {"axis": axis if np.ndim(x) else None, "keepdims": True}


def _peak_and_sum(z: Values, b: Values, sinks: Values, along: dict[str, Any]) -> tuple[Values, ...]:
    """Return the maximum, the weight of the terms that equal it, and the other terms' sum."""
    peak = np.maximum(z.max(**along, initial=-np.inf), sinks)
    on_top = (b * (z == peak)).sum(**along) + (sinks == peak)
    terms = np.where(z == peak, 0, b * np.exp(z - peak))
    return peak, on_top, terms.sum(**along) + np.where(sinks == peak, 0, np.exp(sinks - peak))


def _log_of_size(on_top: Values, others: Values) -> Values:
    return np.where((on_top == 1) & (others > -1), np.log1p(others), np.log(abs(on_top + others)))


def log_softmax(x: Values, axis: Axis = -1, **options: Any) -> Exact:
    hides = np.ma.isMaskedArray(x) or bool({"where", "causal", "bias", "sinks"} & set(options))
    sinks = extended(options.pop("sinks", -np.inf))
    z = logits(x, **options)
    peak, on_top, others = _peak_and_sum(z, extended(1), sinks, _along(x, axis))
    result = np.where(np.isfinite(peak), z - peak - _log_of_size(on_top, others), np.nan)
    result = np.where(hides & (peak == -np.inf), -np.inf, result)
    return Exact(result, abs(result))


def softmax(x: Values, axis: Axis = -1, **options: Any) -> Exact:
    result = np.exp(log_softmax(x, axis, **options).result)
    return Exact(result, result)


def signed_logsumexp(
    x: Values, axis: Axis = -1, b: Any = 1, keepdims: bool = False, **options: Any
) -> tuple[Exact, Exact]:
    along = _along(x, axis)
    sinks, b = extended(options.pop("sinks", -np.inf)), extended(b)
    z = np.where(b == 0, -np.inf, logits(x, **options))
    peak, on_top, others = _peak_and_sum(z, b, sinks, along)
    result = np.where(peak == -np.inf, peak, peak + _log_of_size(on_top, others))
    sign = np.where(peak == -np.inf, 0, np.sign(on_top + others))
    terms = np.maximum(abs(result), np.where(peak < 0, -peak, 0))
    if (b != 1).any():  # The sum's error counts against its largest term.
        largest = abs(b * np.exp(z - peak)).max(**along, initial=0)
        terms = np.fmax(terms, (on_top != 1) + (b < 0).any() * largest / abs(on_top + others))
    if not keepdims:
        result, sign, terms = (each.squeeze(along["axis"]) for each in (result, sign, terms))
    return Exact(result, terms), Exact(sign, abs(sign))


def logsumexp(x: Values, axis: Axis = -1, **options: Any) -> Exact:
    of_size, sign = signed_logsumexp(x, axis, **options)
    return of_size._replace(result=np.where(sign.result < 0, np.nan, of_size.result))


def softmax_backward(dy: Values, y: Values, axis: Axis = -1, scale: float = 1) -> Exact:
    return _gradient(extended(dy) * extended(y), extended(y), _along(y, axis), scale)


def log_softmax_backward(dy: Values, y: Values, axis: Axis = -1, scale: float = 1) -> Exact:
    return _gradient(extended(dy), np.exp(extended(y)), _along(y, axis), scale)


def _gradient(terms: Values, p: Values, along: dict[str, Any], scale: float) -> Exact:
    result = scale * (terms - p * terms.sum(**along))
    largest = np.maximum(abs(terms), abs(p) * abs(terms).max(**along, initial=0))
    return Exact(result, np.maximum(abs(result), abs(scale) * largest))


def cross_entropy(
    x: Values,
    targets: Values,
    axis: int = -1,
    weight: Values | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0,
    reduction: str = "mean",
    z_loss: float = 0,
    **options: Any,
) -> Exact:
    costs = -np.moveaxis(log_softmax(x, axis, **options).result, axis, -1)
    visible = options.get("where", True) & ~np.ma.getmaskarray(x)
    if "where" in options:
        visible = visible & (logits(x, **options) != -np.inf)
    visible = np.moveaxis(visible, axis, -1)
    weight = extended(np.ones(costs.shape[-1]) if weight is None else weight)
    visible_costs = np.where(visible, weight * costs, 0)
    if np.shape(targets) == np.shape(x):
        labels = np.where(visible, np.moveaxis(extended(targets), axis, -1), 0)
        losses = np.where(labels == 0, 0, labels * visible_costs).sum(-1)
        counts = shares = np.ones(losses.shape, bool)
    else:
        counts = (np.asarray(targets) != ignore_index) & ~np.ma.getmaskarray(targets)
        at = np.where(counts, targets, 0)
        losses = np.take_along_axis(weight * costs, at[..., None], -1)[..., 0]
        shares = weight[at] * counts
    if label_smoothing:
        spread = visible_costs.sum(-1) / np.maximum(visible.sum(-1), 1)
        losses = (1 - label_smoothing) * losses + label_smoothing * spread
    if z_loss:
        of_rows = logsumexp(x, axis, **options).result
        losses = losses + z_loss * np.where(visible.any(-1), of_rows, 0) ** 2
    losses = np.where(counts, losses, 0)
    if reduction != "none":
        losses = losses.sum() / (shares.sum() if reduction == "mean" else 1)
    return Exact(losses, abs(losses))


def cross_entropy_gradient(
    x: Values,
    targets: Values,
    axis: int = -1,
    weight: Values | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0,
    reduction: str = "mean",
    z_loss: float = 0,
    **options: Any,
) -> Exact:
    """A class's label is its factor on `-log p`. The gradient in a logit is `sum * p - label`."""
    along = _along(x, axis)
    classes = np.arange(x.shape[axis]).reshape([-1] + [1] * (x.ndim - 1 - axis % x.ndim))
    z = logits(x, **options)
    visible = (z != -np.inf) | ("where" not in options)
    weight = extended(1) if weight is None else extended(weight)[classes]
    if np.shape(targets) == np.shape(x):
        chosen, counts = extended(targets), np.ones(np.sum(z, **along).shape, bool)
        divisor = counts.sum()
    else:
        is_counted = (np.asarray(targets) != ignore_index) & ~np.ma.getmaskarray(targets)
        counts = np.expand_dims(is_counted, axis)
        chosen = (np.expand_dims(np.asarray(targets), axis) == classes) & counts
        divisor = (weight * chosen).sum()
    smoothing = extended(label_smoothing)
    share = smoothing / np.maximum(visible.sum(**along), 1)
    labels = weight * ((1 - smoothing) * chosen + share * visible)
    labels = np.where(visible | (np.shape(targets) != np.shape(x)), labels, 0)
    z_slope = 2 * z_loss * logsumexp(x, axis, keepdims=True, **options).result if z_loss else 0
    p = softmax(x, axis, **options).result
    # Where p rounds to 1, the other classes' probabilities still tell 1 - p.
    is_top = p > 0.5
    one_minus_p = np.where(is_top, np.where(is_top, 0, p).sum(**along), 1 - p)
    other_labels = labels.sum(**along) - labels
    gradient = (other_labels + z_slope) * p - labels * one_minus_p
    terms = (other_labels + abs(z_slope)) * p + labels * one_minus_p
    if label_smoothing or np.shape(targets) == np.shape(x):  # Then all the labels are summed first.
        terms = terms + labels * p

    factor = 1 / extended(options.get("temperature", 1)) / (divisor if reduction == "mean" else 1)
    slope = np.cosh(extended(x) / cap) ** -2 if (cap := options.get("softcap")) else 1
    both = gradient * slope, terms
    return Exact(*(np.where(visible & counts, each * factor, 0) for each in both))


def log_prob(x: Values, indices: Values, axis: int = -1, **options: Any) -> Exact:
    losses, terms = cross_entropy(x, indices, axis, reduction="none", **options)
    return Exact(-losses, terms)


def _mean_under(log_p: Values, values: Values, axis: Axis) -> Values:
    return np.asarray(np.where(log_p == -np.inf, 0, np.exp(log_p) * values).sum(axis))


def entropy(x: Values, axis: Axis = -1, **options: Any) -> Exact:
    log_p = log_softmax(x, axis, **options).result
    result = _mean_under(log_p, -log_p, axis)
    return Exact(result, abs(result))


def kl_divergence(x: Values, y: Values, axis: Axis = -1, **options: Any) -> Exact:
    log_p, log_q = (log_softmax(each, axis, **options).result for each in (x, y))
    result = _mean_under(log_p, log_p - log_q, axis)
    return Exact(result, abs(result))


def js_divergence(
    x: Values, y: Values, axis: Axis = -1, beta: float = 0.5, **options: Any
) -> Exact:
    log_p, log_q = (log_softmax(each, axis, **options).result for each in (x, y))
    log_m = np.logaddexp(np.log(extended(beta)) + log_p, np.log1p(-extended(beta)) + log_q)
    x_part, y_part = (_mean_under(each, each - log_m, axis) for each in (log_p, log_q))
    result = beta * x_part + (1 - beta) * y_part
    return Exact(result, abs(result))


def in_segments(
    formula: Callable[..., Exact],
    x: Values,
    offsets: Any,
    axis: int = 0,
    temperature: Any = 1,
    where: Any = None,
    *,
    per_element: bool,
) -> Exact:
    """Apply a formula that keeps its axis to one group at a time."""
    offsets, order = offsets if hasattr(offsets, "order") else (offsets, None)
    order = np.arange(x.shape[axis]) if order is None else order
    temperatures = np.array(temperature, ndmin=x.ndim)
    groups = [formula(x.take([], axis), axis)] if len(offsets) == 1 else []
    for group in range(len(offsets) - 1):
        at = order[offsets[group] : offsets[group + 1]]
        own = {"temperature": temperatures.take([group % temperatures.shape[axis]], axis)}
        if where is not None:
            own["where"] = np.broadcast_to(where, x.shape).take(at, axis)
        groups.append(formula(x.take(at, axis), axis, **own))
    joined = (np.concatenate(each, axis) for each in zip(*groups, strict=True))
    return Exact(*(each.take(np.argsort(order), axis) if per_element else each for each in joined))
