"""From the options as a caller gives them to the dict of `options.py`. Numbers are checked."""

import numbers
from typing import Any, SupportsIndex

import numpy as np

from .._operations.fusion import FLAGS
from .._operations.selection.team import MAX_PICKS
from .._support.dtypes import Array
from .options import Options, check_type, option
from .scalars import as_float, below_one, flag, index, not_negative, number, positive, share

_CONVERTED = (int, float, np.generic, np.ndarray)


def logit_options(
    scale: float | None = None,
    softcap: float | None = None,
    bias: Array | None = None,
    where: Array | None = None,
    causal: bool = False,
    temperature: Array | float | None = None,
    sinks: Array | float | None = None,
    batch_invariant: bool = False,
) -> Options:
    options: Options = {}
    if scale is not None:
        options["scale"] = number("scale", scale)
    if softcap is not None:
        options["softcap"] = positive("softcap", number("softcap", softcap))
    if bias is not None:
        options["bias"] = operand("bias", bias)
    if where is not None:
        options["where"] = operand("where", where)
    if causal is not False and flag("causal", causal):
        options["causal"] = True
    if temperature is not None:
        temperature = operand("temperature", temperature)
        if type(temperature) is float:
            positive("temperature", temperature)
        options["temperature"] = temperature
    if sinks is not None:
        options["sinks"] = operand("sinks", sinks)
    if batch_invariant is not False and flag("batch_invariant", batch_invariant):
        options["batch_invariant"] = True
    return options


def blend_options(alpha: float, beta: float, out: Array | None) -> Options:
    alpha = number("alpha", alpha)
    beta = number("beta", beta)
    options: Options = {} if alpha == 1 else {"alpha": alpha}
    if beta and out is None:
        raise ValueError(f"beta is {beta}, which adds to out, but out is None")
    return {**options, "beta": beta, "previous": out} if beta else options


def target_options(name: str, targets: Array, ignore_index: SupportsIndex) -> Options:
    """`name` is the argument's."""
    ignored = index("ignore_index", ignore_index)
    if isinstance(targets, np.ma.MaskedArray):
        check_type(name, targets.dtype.name)
        targets = np.ma.filled(targets.astype(np.int64), int(ignored))
    return {"targets": operand(name, targets), "ignore_index": ignored}


def check_no_ignore_index(ignore_index: int) -> None:
    """As in PyTorch, a negative one stands for none."""
    if ignore_index >= 0:
        raise ValueError(f"ignore_index is {ignore_index}, but the targets are probabilities")


def loss_options(weight: Array | None, label_smoothing: float, z_loss: float) -> Options:
    options = {}
    if weight is not None:
        options["weight"] = np.asarray(weight) if isinstance(weight, numbers.Real) else weight
    if smoothing := _smoothing(label_smoothing):
        options["label_smoothing"] = smoothing
    if factor := _z_loss(z_loss):
        options["z_loss"] = factor
    return options


def mixture_options(beta: float) -> Options:
    """The second share is taken here, since a `beta` near 1 may round to 1 in float32."""
    if not 0 < (of_x := number("beta", beta)) < 1:
        raise ValueError(f"beta must be between 0 and 1, and neither of them; got {beta}")
    return {"x_share": of_x, "y_share": 1 - of_x}


def filter_options(
    top_k: Array | int | None, top_p: Array | float | None, min_p: Array | float | None
) -> Options:
    """A filter that a number turns off is left out."""
    options: Options = {}
    if top_k is not None:
        count = operand("top_k", top_k)
        if type(count) is not float or count > 0:
            options["top_k"] = count
    for name, value, off in (("top_p", top_p, 1), ("min_p", min_p, 0)):
        if value is None:
            continue
        value = operand(name, value)
        if type(value) is not float or share(name, value) != off:
            options[name] = value
    return options


def draw_options(uniform: Array | float, temperature: Array | float | None) -> Options:
    """Here a temperature may be 0."""
    if uniform is None:
        raise TypeError("uniform must be a random number in [0, 1) for each row; got None")
    options = {"uniform": operand("uniform", uniform)}
    if temperature is not None:
        options["temperature"] = operand("temperature", temperature)
    for name, check in (("uniform", below_one), ("temperature", not_negative)):
        if type(value := options.get(name)) is float:
            check(name, value)
    return options


def offset_options(offsets: Array) -> Options:
    if offsets is None or isinstance(offsets, numbers.Number):
        raise TypeError(f"offsets must be an array of integers; got {offsets!r}")
    return {"offsets": offsets}


def top_k_options(k: int, renormalize: bool, log: bool) -> Options:
    if not 1 <= (count := index("k", k)) <= MAX_PICKS:
        raise ValueError(f"k must be from 1 to {MAX_PICKS}; got {k}")
    flags = {"renormalize": renormalize, "log": log}
    return {"k": count} | {name: 1.0 for name, value in flags.items() if flag(name, value)}


def operand(name: str, value: Array | float) -> Array | float:
    """Return a number as a float, which suits an input on any device, and an array as it is."""
    if not isinstance(value, _CONVERTED):
        return value
    if isinstance(value, np.ma.MaskedArray) and (fill := option(name).masked_as) is not None:
        check_type(name, value.dtype.name)
        value = np.where(value.mask, fill, value.data) if value.mask.any() else value.data
    if isinstance(value, int | float | np.generic) or (
        type(value) is np.ndarray and not value.ndim
    ):
        check_type(name, "int64" if type(value) is int else np.asarray(value).dtype.name)
        return as_float(name, value)
    return value


def checked_scalar(name: str, value: Any) -> float | bool:
    """Check any one option that was given as a number, and return it as the dict holds it."""
    if name in FLAGS:
        return flag(name, value)
    if name == "ignore_index":
        return index(name, value)
    if name == "label_smoothing":
        return _smoothing(value)
    if name == "z_loss":
        return _z_loss(value)
    if name in ("softcap", "temperature"):
        return positive(name, number(name, value))
    if name == "scale":
        return number(name, value)
    if not isinstance(value, numbers.Real | np.generic):
        raise TypeError(f"{name} must be an array or a number; got {type(value).__name__}")
    return operand(name, value)


def check_one_axis(axis: object, name: str = "axis") -> None:
    if axis is None or isinstance(axis, (tuple, list)):  # PyTorch 2.9 cannot trace a union.
        raise TypeError(f"{name} must be one integer; got {axis!r}")


def check_reduction(reduction: str) -> None:
    if not (isinstance(reduction, str) and reduction in ("mean", "sum", "none")):
        raise ValueError(f'reduction must be "mean", "sum" or "none"; got {reduction!r}')


def _smoothing(value: float) -> float:
    return share("label_smoothing", number("label_smoothing", value))


def _z_loss(value: float) -> float:
    return not_negative("z_loss", number("z_loss", value))
