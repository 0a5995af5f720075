"""From NumPy's arrays to JAX's, without changing what their values mean.

Outside its 64-bit mode, JAX narrows an array to 32 bits without a check: integers wrap around, and
floats are rounded. Either could move a value into its option's range, or out of it.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from .._operations.fused import FusedOperation
from .._options.table import Options, option
from .._problem.host_values import check_array

_INT32 = np.iinfo(np.int32)


def to_jax(operands: Options, operation: FusedOperation) -> Options:
    """Return a call's operands, by name, with a JAX array in place of each of NumPy's."""
    converted = dict(operands)
    for name, array in operands.items():
        if not isinstance(array, np.ndarray):
            continue
        if jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype:
            converted[name] = jnp.asarray(array)
            continue
        if name != "x":
            check_array(name, array, "float32", draws=operation.holds_indices("out"))
        if array.dtype.kind == "f":
            converted[name] = _floats(name, array)
        elif _fit(array):
            converted[name] = jnp.asarray(array)
        elif name == "targets":
            argument = operation.argument_name(name)
            converted |= _large_targets(argument, array, operands["ignore_index"])
        else:
            converted[name] = _large_integers(name, array)
    return converted


def _floats(name: str, array: NDArray[Any]) -> jax.Array:
    # A `uniform` that rounds up to 1 stays in float64, in which the kernels check its range.
    if name == "uniform" and (array.astype(np.float32) == 1).any():
        with jax.enable_x64(True):
            return jnp.asarray(array)
    return jnp.asarray(array)


def _fit(integers: NDArray[Any]) -> bool:
    return not integers.size or _INT32.min <= integers.min() <= integers.max() <= _INT32.max


def _large_targets(argument: str, targets: NDArray[Any], ignore_index: float) -> Options:
    """Narrow targets of which some do not fit in 32 bits.

    Only an ignored target may be that large. It becomes -1, and so does `ignore_index`.
    """
    is_ignored = targets == ignore_index
    counted = targets[~is_ignored]
    if (wrong := counted[(counted < 0) | (counted > _INT32.max)]).size:
        raise ValueError(f"{argument} holds {wrong[0]}, which is neither a class nor ignore_index")
    narrowed = np.where(is_ignored, -1, targets.astype(np.int32))
    return {"targets": jnp.asarray(narrowed), "ignore_index": -1.0}


def _large_integers(name: str, array: NDArray[Any]) -> jax.Array:
    # Clipping changes nothing here: a `top_k` at or beyond either bound turns the filter off.
    if name == "top_k":
        return jnp.asarray(array.clip(0, _INT32.max).astype(np.int32))
    if name not in ("x", "y") and "float32" in option(name).accepts.dtypes:
        return jnp.asarray(array.astype(np.float32))
    largest = array.max() if array.max() > _INT32.max else array.min()
    raise ValueError(f"{name} holds {largest}, which JAX has room for only in its 64-bit mode")
