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
    array = np.asarray(array)  # bfloat16 has no direct conversion.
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
    formula: Callable[..., Exact], x: Values, offsets: Values, axis: int = 0, temperature: Any = 1
) -> Exact:
    """Apply a formula that keeps its axis to one group at a time."""
    temperatures = np.array(temperature, ndmin=x.ndim)
    groups = [formula(x.take([], axis), axis)] if len(offsets) == 1 else []
    for group in range(len(offsets) - 1):
        elements = x.take(np.arange(offsets[group], offsets[group + 1]), axis)
        own = temperatures.take([group % temperatures.shape[axis]], axis)
        groups.append(formula(elements, axis, temperature=own))
    return Exact(*(np.concatenate(each, axis) for each in zip(*groups, strict=True)))
