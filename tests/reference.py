"""The textbook formulas in extended precision, and how far from them a result may be."""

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


@np.errstate(all="ignore")
def exact(name, *inputs, axis=-1, scale=1.0, keepdims=False):
    """Return the result, and the size of the largest term that went into each element."""
    first, last = (
        np.asarray(a).astype(np.float64).astype(np.longdouble) for a in (inputs[0], inputs[-1])
    )
    along = {"axis": axis if first.ndim else None, "keepdims": True}
    if name in BACKWARD:
        terms, weight = (
            (first * last, last) if name == "softmax_backward" else (first, np.exp(last))
        )
        result = scale * (terms - weight * terms.sum(**along))
        largest = np.maximum(abs(terms), abs(weight) * abs(terms).max(**along, initial=0))
        return result, np.maximum(abs(result), abs(scale) * largest)

    peak = first.max(**along, initial=-np.inf)
    is_peak = first == peak
    others = np.where(is_peak, 0, np.exp(first - peak)).sum(**along) + (is_peak.sum(**along) - 1)
    if name == "logsumexp":
        result = peak + np.log1p(others)
        sizes = result, np.maximum(abs(result), np.where(peak < 0, -peak, 0))
        return sizes if keepdims else tuple(size.squeeze(along["axis"]) for size in sizes)
    result = np.where(np.isfinite(peak), first - peak - np.log1p(others), np.nan)
    result = np.exp(result) if name == "softmax" else result
    return result, abs(result)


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

    rounded = np.asarray(expected).astype(np.float64).astype(actual.dtype).astype(np.float64)
    actual = actual.astype(np.float64)
    same_special = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
    wrong = ~np.where(np.isfinite(rounded), abs(actual - expected) <= allowed, same_special)
    assert not wrong.any(), (
        f"{wrong.sum()} of {wrong.size} wrong, first at {np.argwhere(wrong)[:3].tolist()}: "
        f"{actual[wrong][:3]} for {rounded[wrong][:3]}"
    )
    assert name != "softmax" or not (actual > 1).any()
