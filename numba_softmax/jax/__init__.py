"""The functions for JAX, under `jit`, `grad` and `vmap`, on the GPU and the CPU.

The arguments are those of `numba_softmax`'s functions. `scale`, `softcap` and `label_smoothing` may
also be traced. `x`, `bias`, `sinks`, `temperature` and `b` get gradients.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from .._arrays.adapters import as_numpy
from .._autodiff.calls import split_call
from .._operations.fused import fused_operation
from .._problem.option_values import (
    check_class_axis,
    check_reduction,
    checked_scalar,
    flag,
    operand,
)
from .._problem.options import Options, check_type
from .._problem.request import Axis, make_request
from .._problem.shapes import reduced_axes
from ._transforms import run

__all__ = ["cross_entropy", "log_softmax", "logsumexp", "softmax"]


def softmax(
    x: ArrayLike,
    axis: Axis = -1,
    *,
    dtype: DTypeLike | None = None,
    scale: ArrayLike | None = None,
    softcap: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    where: ArrayLike | None = None,
    causal: bool = False,
    temperature: ArrayLike | None = None,
    sinks: ArrayLike | None = None,
) -> jax.Array:
    """As `numba_softmax.softmax`."""
    options = _logit_options(scale, softcap, bias, where, causal, temperature, sinks)
    return _call("softmax", x, axis, dtype, options)[0]


def log_softmax(
    x: ArrayLike,
    axis: Axis = -1,
    *,
    dtype: DTypeLike | None = None,
    scale: ArrayLike | None = None,
    softcap: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    where: ArrayLike | None = None,
    causal: bool = False,
    temperature: ArrayLike | None = None,
    sinks: ArrayLike | None = None,
) -> jax.Array:
    """As `numba_softmax.log_softmax`."""
    options = _logit_options(scale, softcap, bias, where, causal, temperature, sinks)
    return _call("log_softmax", x, axis, dtype, options)[0]


def logsumexp(
    x: ArrayLike,
    axis: Axis = -1,
    *,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    dtype: DTypeLike | None = None,
    scale: ArrayLike | None = None,
    softcap: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    where: ArrayLike | None = None,
    causal: bool = False,
    temperature: ArrayLike | None = None,
    sinks: ArrayLike | None = None,
) -> jax.Array | tuple[jax.Array, jax.Array]:
    """As `numba_softmax.logsumexp`."""
    options = _logit_options(scale, softcap, bias, where, causal, temperature, sinks) | {"b": b}
    row_outputs = ("sign",) if return_sign else ()
    outputs = _call(
        "logsumexp", x, axis, dtype, options, keepdims=bool(keepdims), row_outputs=row_outputs
    )
    return (outputs[0], outputs[1]) if return_sign else outputs[0]


def cross_entropy(
    x: ArrayLike,
    targets: ArrayLike,
    axis: int = -1,
    *,
    weight: ArrayLike | None = None,
    ignore_index: int = -100,
    label_smoothing: ArrayLike = 0.0,
    reduction: str = "mean",
    softcap: ArrayLike | None = None,
    temperature: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """As `numba_softmax.cross_entropy`."""
    check_reduction(reduction)
    check_class_axis(axis)
    if isinstance(targets, np.ma.MaskedArray):
        targets = np.where(targets.mask, np.int64(ignore_index), targets.data)
    options = _logit_options(softcap=softcap, temperature=temperature)
    options["targets"] = _as_array("targets", targets)
    options["ignore_index"] = checked_scalar("ignore_index", ignore_index)
    options["weight"] = None if weight is None else _as_array("weight", weight)
    if isinstance(label_smoothing, jax.Array) or label_smoothing != 0:
        options["label_smoothing"] = label_smoothing
    return _call("cross_entropy", x, axis, dtype, options, reduction=reduction)[0]


def _logit_options(
    scale: ArrayLike | None = None,
    softcap: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    where: ArrayLike | None = None,
    causal: bool = False,
    temperature: ArrayLike | None = None,
    sinks: ArrayLike | None = None,
) -> Options:
    return {
        "scale": scale,
        "softcap": softcap,
        "bias": bias,
        "where": where,
        "causal": flag("causal", causal) or None,
        "temperature": temperature,
        "sinks": sinks,
    }


def _call(
    name: str, x: ArrayLike, axis: Axis, dtype: DTypeLike | None, given: Options, **rest: object
) -> list[jax.Array]:
    options = {name: _option(name, value) for name, value in given.items() if value is not None}
    if isinstance(x, np.ma.MaskedArray):
        visible = ~np.ma.getmaskarray(x)
        options["where"] = jnp.asarray(options.get("where", True), bool) & visible
        x = x.data
    array = _as_array("x", x)
    if isinstance(b := options.get("b"), jax.Array):
        array = jnp.broadcast_to(array, jnp.broadcast_shapes(array.shape, b.shape))
    request = make_request(name, axis, dtype)
    # Without JAX's 64-bit mode, integers give float32.
    default = fused_operation(name).result_dtype([array.dtype.name])
    result_dtype = jax.dtypes.canonicalize_dtype(jnp.dtype(request.dtype or default))
    axes = reduced_axes(request.axis, array.ndim)
    return list(run(*split_call(name, (array,), axes, options, dtype=result_dtype, **rest)))


def _option(name: str, value: object) -> jax.Array | float:
    if isinstance(value, int | float | np.generic):
        return value if name == "ignore_index" else checked_scalar(name, value)
    array = _as_array(name, operand(name, value) if np.ma.isMaskedArray(value) else value)
    if name in ("scale", "softcap", "label_smoothing") and array.ndim:
        raise TypeError(f"{name} must be a real number; got an array of shape {array.shape}")
    return array


def _as_array(name: str, value: object) -> jax.Array:
    if isinstance(value, jax.Array):
        check_type(name, value.dtype.name)
        return value
    array = as_numpy(name, value, "x")
    check_type(name, array.dtype.name)
    return jnp.asarray(array.astype(array.dtype.newbyteorder("="), copy=False))
