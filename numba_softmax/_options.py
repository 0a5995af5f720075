"""Checking the fused options' values. Those in GPU arrays cannot be checked without waiting.

A call's options are a dict that holds only those that are not at their defaults. Each value is a
float, which travels with the launch, or an array.
"""

import math
import numbers
import operator
from functools import lru_cache
from typing import Any

import numpy as np

from ._forms import check_type, reduced_axes
from ._operations import Fusion

Options = dict[str, Any]
# What a masked element of an option stands for.
_MASKED = {"where": False, "bias": -math.inf, "sinks": -math.inf, "b": 0}


def logits(
    scale: Any = None,
    softcap: Any = None,
    bias: Any = None,
    where: Any = None,
    causal: Any = False,
    temperature: Any = None,
    sinks: Any = None,
) -> Options:
    options: Options = {}
    if scale is not None:
        options["scale"] = number("scale", scale)
    if softcap is not None:
        options["softcap"] = _positive("softcap", number("softcap", softcap))
    if bias is not None:
        options["bias"] = operand("bias", bias)
    if where is not None:
        options["where"] = operand("where", where)
    if causal is not False and flag("causal", causal):
        options["causal"] = True
    if temperature is not None:
        options["temperature"] = temperature = operand("temperature", temperature)
        if type(temperature) is float:
            _positive("temperature", temperature)
    if sinks is not None:
        options["sinks"] = operand("sinks", sinks)
    return options


def blend(alpha: Any, beta: Any, out: Any) -> Options:
    alpha, beta = number("alpha", alpha), number("beta", beta)
    options: Options = {} if alpha == 1 else {"alpha": alpha}
    if beta and out is None:
        raise ValueError(f"beta is {beta}, which adds to out, but out is None")
    return {**options, "beta": beta, "previous": out} if beta else options


def loss(targets: Any, weight: Any, ignore_index: Any, label_smoothing: Any) -> Options:
    if isinstance(ignore_index, bool) or not hasattr(ignore_index, "__index__"):
        raise TypeError(f"ignore_index must be an integer; got {ignore_index!r}")
    ignored = operator.index(ignore_index)
    if isinstance(targets, np.ma.MaskedArray):
        check_type("targets", targets.dtype.name)
        targets = np.ma.filled(targets.astype(np.int64), ignored)
    options = {"targets": operand("targets", targets), "ignore_index": float(ignored)}
    if weight is not None:
        options["weight"] = np.asarray(weight) if isinstance(weight, numbers.Real) else weight
    if not 0 <= (smoothing := number("label_smoothing", label_smoothing)) <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1; got {label_smoothing}")
    return {**options, "label_smoothing": smoothing} if smoothing else options


def number(name: str, value: Any) -> float:
    if type(value) is not float:
        is_scalar = isinstance(value, numbers.Real) or getattr(value, "ndim", None) == 0
        if not is_scalar or not hasattr(value, "__float__") or "complex" in _type_name(value):
            raise TypeError(f"{name} must be a real number; got {type(value).__name__}")
        if getattr(value, "requires_grad", False):
            raise TypeError(f"{name} requires a gradient, but is taken as a constant; detach it")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite; got {value}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, numbers.Integral | np.bool_):
        raise TypeError(f"{name} must be True or False; got {type(value).__name__}")
    return bool(value)


def operand(name: str, value: Any) -> Any:
    """Return a number as a float, which suits an input on any device, and an array as it is."""
    if isinstance(value, np.ma.MaskedArray) and name in _MASKED:
        check_type(name, value.dtype.name)
        fill = _MASKED[name]
        value = np.where(value.mask, fill, value.data) if value.mask.any() else value.data
    if isinstance(value, int | float | np.generic) or (
        type(value) is np.ndarray and not value.ndim
    ):
        check_type(name, np.asarray(value).dtype.name)
        return float(value)
    return value


def split(options: Options, reports: tuple[str, ...]) -> tuple[Fusion, list[Any], list[float]]:
    """Return the options' names, their arrays and their scalars."""
    arrays: list[Any] = []
    scalars: list[float] = []
    kinds = []
    for name, value in options.items():
        is_scalar = type(value) is float
        if name != "causal":
            (scalars if is_scalar else arrays).append(value)
        kinds.append((name, is_scalar))
    return _fusion(tuple(kinds), reports), arrays, scalars


def check_values(options: Options, shape: tuple[int, ...], axis: Any) -> None:
    """Check what the options of a call on the host hold. `shape` is the input's."""
    if "temperature" in options:
        for extreme in (np.min, np.max):
            _positive("temperature", float(extreme(options["temperature"], initial=1)))
    if "targets" in options:
        targets, classes = np.asarray(options["targets"]), shape[reduced_axes(axis, len(shape))[0]]
        wrong = ((targets < 0) | (targets >= classes)) & (targets != options["ignore_index"])
        if wrong.any():
            raise ValueError(
                f"targets holds {int(targets[wrong][0])}, which is neither one of "
                f"the {classes} classes nor ignore_index"
            )


@lru_cache(1024)
def _fusion(kinds: tuple[tuple[str, bool], ...], reports: tuple[str, ...]) -> Fusion:
    scalars = tuple(name for name, is_scalar in kinds if is_scalar)
    arrays = tuple(name for name, is_scalar in kinds if not is_scalar and name != "causal")
    return Fusion(scalars, arrays, reports, ("causal", False) in kinds)


def _positive(name: str, value: float) -> float:
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be above 0 and finite; got {value}")
    return value


def _type_name(value: Any) -> str:
    return str(getattr(value, "dtype", ""))
