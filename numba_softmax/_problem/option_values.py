"""From the options as a caller gives them to the dict of `options.py`, with checks of the values.

Values in GPU arrays are not checked, since that would wait for the GPU.
"""

import math
import numbers
import operator
from typing import SupportsIndex

import numpy as np

from .._support.dtypes import Array
from .options import Options, check_type, option
from .request import Axis
from .shapes import reduced_axes


def logit_options(
    scale: float | None = None,
    softcap: float | None = None,
    bias: Array | None = None,
    where: Array | None = None,
    causal: bool = False,
    temperature: Array | float | None = None,
    sinks: Array | float | None = None,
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
        temperature = operand("temperature", temperature)
        if type(temperature) is float:
            _positive("temperature", temperature)
        options["temperature"] = temperature
    if sinks is not None:
        options["sinks"] = operand("sinks", sinks)
    return options


def blend_options(alpha: float, beta: float, out: Array | None) -> Options:
    alpha = number("alpha", alpha)
    beta = number("beta", beta)
    options: Options = {} if alpha == 1 else {"alpha": alpha}
    if beta and out is None:
        raise ValueError(f"beta is {beta}, which adds to out, but out is None")
    return {**options, "beta": beta, "previous": out} if beta else options


def loss_options(
    targets: Array, weight: Array | None, ignore_index: SupportsIndex, label_smoothing: float
) -> Options:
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


def number(name: str, value: float) -> float:
    """Return a finite real number, or a 0-d array of one, as a float."""
    if type(value) is not float:
        is_scalar = isinstance(value, numbers.Real) or getattr(value, "ndim", None) == 0
        is_complex = "complex" in str(getattr(value, "dtype", ""))
        if not is_scalar or not hasattr(value, "__float__") or is_complex:
            raise TypeError(f"{name} must be a real number; got {type(value).__name__}")
        if getattr(value, "requires_grad", False):
            raise TypeError(f"{name} requires a gradient, but is taken as a constant; detach it")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite; got {value}")
    return float(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, numbers.Integral | np.bool_):
        raise TypeError(f"{name} must be True or False; got {type(value).__name__}")
    return bool(value)


def operand(name: str, value: Array | float) -> Array | float:
    """Return a number as a float, which suits an input on any device, and an array as it is."""
    if isinstance(value, np.ma.MaskedArray) and (fill := option(name).masked_as) is not None:
        check_type(name, value.dtype.name)
        value = np.where(value.mask, fill, value.data) if value.mask.any() else value.data
    if isinstance(value, int | float | np.generic) or (
        type(value) is np.ndarray and not value.ndim
    ):
        check_type(name, np.asarray(value).dtype.name)
        return float(value)
    return value


def check_host_values(options: Options, shape: tuple[int, ...], axis: Axis) -> None:
    """Check what the options of a call on the host hold. `shape` is the input's."""
    if "temperature" in options:
        for extreme in (np.min, np.max):
            _positive("temperature", float(extreme(options["temperature"], initial=1)))
    if "targets" in options:
        targets = np.asarray(options["targets"])
        classes = shape[reduced_axes(axis, len(shape))[0]]
        wrong = ((targets < 0) | (targets >= classes)) & (targets != options["ignore_index"])
        if wrong.any():
            raise ValueError(
                f"targets holds {int(targets[wrong][0])}, which is neither one of "
                f"the {classes} classes nor ignore_index"
            )


def _positive(name: str, value: float) -> float:
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be above 0 and finite; got {value}")
    return value
