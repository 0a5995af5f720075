"""From a function's arguments to a `Call`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from .._arrays.adapters import as_numpy
from .._arrays.labels import check_labels, labels_of
from .._autodiff.calls import split_call
from .._operations.fused import fused_operation
from .._problem.option_values import checked_scalar, operand
from .._problem.options import Options, check_type
from .._problem.request import Axis, make_request
from .._problem.scalars import flag
from .._problem.shapes import reduced_axes
from ._transforms import run


def logit_options(
    scale: ArrayLike | None = None,
    softcap: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    where: ArrayLike | None = None,
    causal: bool = False,
    temperature: ArrayLike | None = None,
    sinks: ArrayLike | None = None,
    batch_invariant: bool = False,
) -> Options:
    return {
        "scale": scale,
        "softcap": softcap,
        "bias": bias,
        "where": where,
        "causal": flag("causal", causal) or None,
        "temperature": temperature,
        "sinks": sinks,
        "batch_invariant": flag("batch_invariant", batch_invariant) or None,
    }


def target_options(name: str, targets: ArrayLike, ignore_index: int) -> Options:
    """`name` is the argument's."""
    ignored = checked_scalar("ignore_index", ignore_index)
    if isinstance(targets, np.ma.MaskedArray):
        targets = np.where(targets.mask, np.int64(ignore_index), targets.data)
    return {"targets": checked_array(name, targets), "ignore_index": ignored}


def call(
    name: str, x: ArrayLike, axis: Axis, dtype: DTypeLike | None, given: Options, **rest: object
) -> list[jax.Array]:
    check_labels({"x": x, **given}, axis)
    options = {name: _option(name, value) for name, value in given.items() if value is not None}
    if isinstance(x, np.ma.MaskedArray):
        visible = ~np.ma.getmaskarray(x)
        options["where"] = jnp.asarray(options.get("where", True), bool) & visible
        x = x.data
    array = as_array("x", x)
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
    array = as_array(name, operand(name, value) if np.ma.isMaskedArray(value) else value)
    if name in ("scale", "softcap", "label_smoothing", "z_loss") and array.ndim:
        raise TypeError(f"{name} must be a real number; got an array of shape {array.shape}")
    return array


def checked_array(name: str, value: object) -> object:
    """Check an operand that must be an array. One with labels keeps them, for `call` to compare."""
    array = as_array(name, value)
    return value if labels_of(value) else array


def as_array(name: str, value: object) -> jax.Array:
    if isinstance(value, jax.Array):
        check_type(name, value.dtype.name)
        return value
    array = as_numpy(name, value, "x")
    check_type(name, array.dtype.name)
    return jnp.asarray(array.astype(array.dtype.newbyteorder("="), copy=False))
