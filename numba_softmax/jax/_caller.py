"""From a function's arguments to a `Call`."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from numpy.typing import NDArray

from .._arrays.adapters import as_numpy, holds_floats
from .._arrays.labels import check_labels
from .._autodiff.calls import Call, split_call, with_derivatives_of
from .._operations.fused import fused_operation
from .._options.table import COUNTS, Options, check_type, option
from .._options.values import checked_value
from .._problem.caller import Caller
from .._problem.host_values import scalar_checker
from .._problem.request import Axis, make_request
from .._problem.shapes import reduced_axes
from .._support.dtypes import accumulator_type, name_of
from ._narrowing import to_jax
from ._transforms import JAX


class JaxCaller(Caller):
    """The `Caller` for JAX. It turns each step into a `Call`, and binds a primitive to that."""

    holds_floats = staticmethod(holds_floats)

    def __init__(self, x: ArrayLike, axis: Axis, dtype: DTypeLike | None) -> None:
        self.x = x
        self.axis = axis
        self.dtype = dtype

    def value(self, name: str, value: Any, *, draws: bool = False) -> Any:
        """Check one option. A number that is traced is kept, and reaches the kernel as an array."""
        row = option(name)
        if not (isinstance(value, jax.Array) and row.shape == "number") or row.accepts is COUNTS:
            return checked_value(name, value, draws=draws)
        if value.ndim:
            raise TypeError(f"{name} must be a real number; got an array of shape {value.shape}")
        return value

    def run(
        self,
        operation: str,
        options: Options,
        keepdims: bool = False,
        row_outputs: tuple[str, ...] = (),
        reduction: str = "none",
    ) -> Sequence[jax.Array]:
        fields = {"keepdims": keepdims, "row_outputs": row_outputs, "reduction": reduction}
        return JAX.run(*self._call(operation, options, **fields))

    def run_first(self, operation: str, options: Options, **fields: Any) -> Sequence[jax.Array]:
        call, arrays = self._call(operation, options, **fields)
        return JAX.run(call, jax.lax.stop_gradient(arrays))

    def with_derivatives_of(self, value: jax.Array, close_value: jax.Array) -> jax.Array:
        return with_derivatives_of(JAX, value, close_value)

    def _call(self, operation: str, given: Options, **fields: Any) -> tuple[Any, list[jax.Array]]:
        x = self.x
        check_labels({"x": x, **given}, self.axis)
        options: Options = {
            name: value if isinstance(value, float | bool) else _as_array(name, value)
            for name, value in given.items()
        }
        options = to_jax(options, fused_operation(operation))
        masks = [options.pop("y_mask")] if "y_mask" in options else []
        if isinstance(x, np.ma.MaskedArray):
            masks.append(np.ma.getmaskarray(x))
            x = x.data
        for mask in masks:
            options["where"] = jnp.asarray(options.get("where", True), bool) & ~mask
        array = to_jax({"x": _as_array("x", x)}, fused_operation(operation))["x"]
        if isinstance(b := options.get("b"), jax.Array):
            array = jnp.broadcast_to(array, jnp.broadcast_shapes(array.shape, b.shape))

        request = make_request(operation, self.axis, self.dtype)
        inputs = [array, options["y"]] if "y" in options else [array]
        dtype = request.dtype or request.operation.result_dtype(each.dtype.name for each in inputs)
        # Without JAX's 64-bit mode, integers give float32.
        fields["dtype"] = jax.dtypes.canonicalize_dtype(jnp.dtype(dtype))
        axes = reduced_axes(request.axis, array.ndim)
        call, arrays = split_call(operation, (array,), axes, options, **fields)
        _check_numbers(call, array.dtype.name)
        return call, arrays


@lru_cache(1024)
def _check_numbers(call: Call, x_dtype: str) -> None:
    """Check the options that are numbers during tracing, and not only when the program runs."""
    request, scalars = call.request(None)
    if check := scalar_checker(request.operation, accumulator_type((x_dtype, name_of(call.dtype)))):
        check(scalars)


def _as_array(name: str, value: object) -> jax.Array | NDArray[Any]:
    if isinstance(value, jax.Array):
        check_type(name, value.dtype.name)
        return value
    array = as_numpy(name, value, "x")
    check_type(name, array.dtype.name)
    return array.astype(array.dtype.newbyteorder("="), copy=False)
