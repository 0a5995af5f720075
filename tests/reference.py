"""The textbook formulas in extended precision, and how far from them a result may be."""

from functools import partial

import ml_dtypes
import numpy as np

FORWARD = ("softmax", "log_softmax", "logsumexp")
BACKWARD = ("softmax_backward", "log_softmax_backward")
FLOATS = (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)


def logits(shape, dtype=np.float32, seed=0):
    """Return random logits with a few outliers, so that a lost or doubled element shows."""
    rng = np.random.default_rng(seed)
    values = rng.normal(0, 2, shape) + 9 * (rng.random(shape) < 0.01)
    return np.asarray(values).astype(dtype)


def operands(name, shape, dtype=np.float32, axis=-1):
    x = logits(shape, dtype)
    if name in FORWARD:
        return (x,)
    y = exact(name.removesuffix("_backward"), x, axis=axis)[0]
    return logits(shape, dtype, seed=1), y.astype(np.float64).astype(dtype)


def extended(array):
    return np.asarray(array).astype(np.float64).astype(np.longdouble)


@np.errstate(all="ignore")
def exact_logits(x, scale=1, softcap=None, bias=0, where=True, causal=False, temperature=1):
    z, visible = extended(x) * scale, np.asarray(where) & ~np.ma.getmaskarray(x)
    if softcap:
        z = softcap * np.tanh(z / softcap)
    if causal:
        queries, keys = z.shape[-2:]
        visible = visible & np.tri(queries, keys, keys - queries, bool)
    return np.where(visible, (z + extended(bias)) / extended(temperature), -np.inf)


@np.errstate(all="ignore")
def exact(name, *inputs, axis=-1, keepdims=False, **options):
    """Return the result, and the size of the largest term that went into each element."""
    along = {"axis": axis if np.ndim(inputs[0]) else None, "keepdims": True}
    if name in BACKWARD:
        return _gradient(name, *map(extended, inputs), along, **options)
    options.pop("batch_invariant", None)
    if name in _PER_ROW:
        return _PER_ROW[name](*inputs, axis, **options)
    hides = np.ma.isMaskedArray(inputs[0]) or {"where", "causal", "bias", "sinks"} & set(options)
    sinks, b = extended(options.pop("sinks", -np.inf)), extended(options.pop("b", 1))
    z = np.where(b == 0, -np.inf, exact_logits(inputs[0], **options))

    peak = np.maximum(z.max(**along, initial=-np.inf), sinks)
    on_top = (b * (z == peak)).sum(**along) + (sinks == peak)
    terms = np.where(z == peak, 0, b * np.exp(z - peak))
    others = terms.sum(**along) + np.where(sinks == peak, 0, np.exp(sinks - peak))
    logarithm = np.where(on_top == 1, np.log1p(others), np.log(on_top + others))
    if name == "logsumexp":
        result = np.where(peak == -np.inf, peak, peak + logarithm)
        size = np.maximum(abs(result), np.where(peak < 0, -peak, 0))
        if (b != 1).any():  # The sum's error counts against its largest term.
            largest = abs(b * np.exp(z - peak)).max(**along, initial=0)
            size = np.fmax(
                size, np.where(on_top == 1, 0, 1) + (b < 0).any() * largest / (on_top + others)
            )
        return (
            (result, size)
            if keepdims
            else (result.squeeze(along["axis"]), size.squeeze(along["axis"]))
        )
    result = np.where(np.isfinite(peak), z - peak - logarithm, np.nan)
    result = np.where(bool(hides) & (peak == -np.inf), -np.inf, result)
    result = np.exp(result) if name == "softmax" else result
    return result, abs(result)


def _gradient(name, dy, y, along, scale=1):
    terms, weight = (dy * y, y) if name == "softmax_backward" else (dy, np.exp(y))
    result = scale * (terms - weight * terms.sum(**along))
    largest = np.maximum(abs(terms), abs(weight) * abs(terms).max(**along, initial=0))
    return result, np.maximum(abs(result), abs(scale) * largest)


def _cross_entropy(
    x,
    targets,
    axis,
    weight=None,
    ignore_index=-100,
    label_smoothing=0,
    reduction="mean",
    z_loss=0,
    **options,
):
    costs = -np.moveaxis(exact("log_softmax", x, axis=axis, **options)[0], axis, -1)
    visible = np.moveaxis(np.broadcast_to(options.get("where", True), np.shape(x)), axis, -1)
    weight = extended(np.ones(costs.shape[-1]) if weight is None else weight)
    visible_costs = np.where(visible, weight * costs, 0)
    if np.shape(targets) == np.shape(x):
        labels = np.where(visible, np.moveaxis(extended(targets), axis, -1), 0)
        losses = np.where(labels == 0, 0, labels * visible_costs).sum(-1)
        counts = shares = np.ones(losses.shape, bool)
    else:
        counts = np.asarray(targets) != ignore_index
        at = np.where(counts, targets, 0)
        losses = np.take_along_axis(weight * costs, at[..., None], -1)[..., 0]
        shares = weight[at] * counts
    if label_smoothing:
        spread = visible_costs.sum(-1) / np.maximum(visible.sum(-1), 1)
        losses = (1 - label_smoothing) * losses + label_smoothing * spread
    if z_loss:
        logsumexp = exact("logsumexp", x, axis=axis, **options)[0]
        losses = losses + z_loss * np.where(visible.any(-1), logsumexp, 0) ** 2
    losses = np.where(counts, losses, 0)
    if reduction != "none":
        losses = losses.sum() / (shares.sum() if reduction == "mean" else 1)
    return losses, abs(losses)


def _log_prob(x, indices, axis, ignore_index=-100, **options):
    options |= {"ignore_index": ignore_index, "reduction": "none"}
    losses, size = _cross_entropy(x, indices, axis, **options)
    return -losses, size


def _mean_under(log_p, values, axis):
    mean = np.where(log_p == -np.inf, 0, np.exp(log_p) * values).sum(axis)
    return mean, abs(mean)


def _entropy(x, axis, **options):
    log_p = exact("log_softmax", x, axis=axis, **options)[0]
    return _mean_under(log_p, -log_p, axis)


def _divergence(x, y, axis, beta=None, **options):
    log_p, log_q = (exact("log_softmax", each, axis=axis, **options)[0] for each in (x, y))
    if beta is None:
        return _mean_under(log_p, log_p - log_q, axis)
    log_m = np.logaddexp(np.log(extended(beta)) + log_p, np.log1p(-extended(beta)) + log_q)
    x_part, y_part = (_mean_under(each, each - log_m, axis)[0] for each in (log_p, log_q))
    return (beta * x_part + (1 - beta) * y_part,) * 2


_PER_ROW = {
    "cross_entropy": _cross_entropy,
    "log_prob": _log_prob,
    "entropy": _entropy,
    "kl_divergence": _divergence,
    "js_divergence": partial(_divergence, beta=0.5),
}


def _rounding_of_divergence(inputs, result_type, options):
    """A divergence is a difference of logarithms, each as large as the logits."""
    where = options.get("where", True)
    z = np.append(*(exact_logits(each, where=where) for each in inputs))
    is_float64 = np.float64 in (*(each.dtype for each in inputs), result_type)
    largest = abs(z[np.isfinite(z)]).max(initial=0) / np.min(options.get("temperature", 1))
    return 8 * np.finfo(np.float64 if is_float64 else np.float32).eps * largest


def _rounding_of_logits(x, result_type, options):
    """Return how far the logits themselves may be off, when options have to compute them."""
    if not {"softcap", "bias", "sinks", "scale"} & set(options):
        return 0
    names = ("scale", "softcap", "bias", "where", "causal", "temperature")
    z = exact_logits(x, **{name: options[name] for name in names if name in options})
    sizes = abs(np.append(z, extended(options.get("sinks", 0))))
    eps = np.finfo(np.float64 if np.float64 in (x.dtype, result_type) else np.float32).eps
    return 4 * eps * sizes[np.isfinite(sizes)].max(initial=0)


@np.errstate(all="ignore")
def assert_right(actual, name, *inputs, **options):
    expected, size = exact(name, *inputs, **options)
    assert actual.shape == expected.shape
    info = ml_dtypes.finfo(actual.dtype.newbyteorder("="))
    if info.bits == 16:  # One unit in the last place.
        exponent = np.floor(np.log2(np.maximum(size, float(info.smallest_normal))))
        allowed = np.maximum(np.exp2(exponent) * float(info.eps), 1e-30)
    else:
        allowed = (
            np.maximum(2e-5 * size, 1e-30) if info.bits == 32 else np.maximum(1e-12 * size, 1e-300)
        )
    if name.endswith("divergence"):
        allowed = allowed + _rounding_of_divergence(inputs, actual.dtype, options)
    elif name not in BACKWARD:
        rounding = _rounding_of_logits(inputs[0], actual.dtype, options)
        allowed = allowed + rounding * (size if name == "softmax" else 1)

    rounded = np.asarray(expected).astype(np.float64).astype(actual.dtype).astype(np.float64)
    actual = actual.astype(np.float64)
    same_special = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
    wrong = ~np.where(np.isfinite(rounded), abs(actual - expected) <= allowed, same_special)
    assert not wrong.any(), (
        f"{wrong.sum()} of {wrong.size} wrong, first at {np.argwhere(wrong)[:3].tolist()}: "
        f"{actual[wrong][:3]} for {rounded[wrong][:3]}"
    )
    assert name != "softmax" or not (actual > 1).any()
