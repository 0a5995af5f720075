"""Filters, sampling and top-k, by sorting in extended precision."""

from typing import Any

import numpy as np

from . import _formulas as formulas
from ._formulas import Exact, Values

FILTERS = ("top_k", "top_p", "min_p")


def kept(
    x: Values, axis: int = -1, top_k: Any = 0, top_p: Any = 1, min_p: Any = 0, **options: Any
) -> Values:
    """Return which elements the filters keep."""
    z = formulas.logits_among(x, options)
    falling = -np.sort(-z, axis)
    largest = falling.take([0], axis)
    length = z.shape[axis]
    last = np.broadcast_to(
        np.where(top_k > 0, np.minimum(top_k, length), length) - 1, largest.shape
    )
    threshold = np.take_along_axis(falling, last.astype(np.int64), axis)
    running = np.cumsum(np.where(falling >= threshold, np.exp(falling - largest), 0), axis)
    last = (running >= top_p * running.take([-1], axis)).argmax(axis, keepdims=True)
    threshold = np.where(top_p < 1, np.take_along_axis(falling, last, axis), threshold)
    return (z >= threshold) & (z > -np.inf) & (np.exp(z - largest) >= min_p)


def filtered_log_softmax(x: Values, axis: int = -1, **options: Any) -> Values:
    if not x.size:
        return formulas.extended(x)
    unfiltered = {name: value for name, value in options.items() if name not in FILTERS}
    plain = formulas.log_softmax(x, axis, **unfiltered).result
    filtered = formulas.log_softmax(x, axis, **unfiltered | {"where": kept(x, axis, **options)})
    return np.where(np.isnan(plain), plain, filtered.result)


def sample(x: Values, uniform: Any, axis: int = -1, **options: Any) -> tuple[Exact, Exact]:
    """Return the indices and their log-probabilities."""
    is_greedy = np.asarray(options.get("temperature", 1)) == 0
    options["temperature"] = np.where(is_greedy, 1, options.get("temperature", 1))
    z = formulas.logits_among(x, options)
    log_p = filtered_log_softmax(x, axis, **options)
    running = np.cumsum(np.exp(log_p), axis)
    uniform = np.expand_dims(uniform, axis) if np.ndim(uniform) else uniform
    drawn = (running > uniform * running.take([-1], axis)).argmax(axis, keepdims=True)
    indices = np.where(is_greedy, z.argmax(axis, keepdims=True), drawn)
    of_drawn = np.where(is_greedy, 0, np.take_along_axis(log_p, indices, axis))
    has_none = np.isnan(of_drawn) | ~(z.max(axis, keepdims=True) > -np.inf)
    indices = np.where(has_none, -1, indices).squeeze(axis)
    of_drawn = np.where(has_none, np.nan, of_drawn).squeeze(axis)
    return Exact(indices, abs(indices)), Exact(of_drawn, abs(of_drawn))


def softmax_top_k(
    x: Values, k: int, axis: int = -1, renormalize: bool = False, log: bool = False, **options: Any
) -> tuple[Exact, Exact]:
    z = formulas.logits_among(x, options)
    log_p = formulas.log_softmax(x, axis, **options).result
    is_nan = np.isnan(log_p).any(axis, keepdims=True)
    indices = np.argsort(np.where(is_nan, 0, -z), axis, "stable").take(np.arange(k), axis)
    if renormalize:
        picked = formulas.log_softmax(np.take_along_axis(z, indices, axis), axis, where=True).result
    else:
        picked = np.take_along_axis(log_p, indices, axis)
    values = np.where(is_nan, np.nan, picked if log else np.exp(picked))
    return Exact(values, abs(values)), Exact(indices, indices)
