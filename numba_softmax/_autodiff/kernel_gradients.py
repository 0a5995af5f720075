"""The gradients in the input, the bias and the sinks, from the backward kernels."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from math import inf

from .._support.dtypes import Array
from .calls import Arrays, Backend, Call, DType, run, summed_axes
from .saved import FROM_RESULT, Saved

_CHAIN = ("scale", "softcap", "temperature")  # The options that a gradient passes back through.
_PER_ROW = ("upstream", "sink_probability", "label_sum", "target_gradient")


def kernel_gradients(
    backend: Backend, saved: Saved, upstream: Array, wanted: Collection[str]
) -> Arrays:
    """Return the gradient in each `wanted` operand, given that in the result."""

    def array(name: str) -> Array:
        value = upstream if name == "upstream" else saved.arrays[name]
        return saved.per_row(value) if name in _PER_ROW and value.ndim else value

    def gradient_in(operand: str, dtype: DType | None, *row_outputs: str) -> Sequence[Array]:
        backward = backward_call(saved.call, operand, dtype, row_outputs)
        return backend.run(backward, [array(n) for n in backward_operands(saved.call, backward)])

    gradients = {}
    x_shape, x_dtype = saved.types["x"]
    if "sinks" in wanted:
        dtype = x_dtype if "x" in wanted else None  # Integers have no gradient of their own type.
        gradients["x"], of_rows = gradient_in("x", dtype, "sink_gradient")
        gradients["sinks"] = _unbroadcast(backend, of_rows, *saved.types["sinks"])
    elif "x" in wanted:
        (gradients["x"],) = gradient_in("x", x_dtype)
    if "bias" in wanted:
        shape, dtype = saved.types["bias"]
        is_summed = tuple(shape) != tuple(x_shape)  # Then it is rounded after that.
        (gradient,) = gradient_in("bias", backend.acc_dtype(dtype) if is_summed else dtype)
        gradients["bias"] = _unbroadcast(backend, gradient, shape, dtype)
    return gradients


@lru_cache(1024)
def backward_call(
    forward: Call, operand: str, dtype: DType | None, row_outputs: tuple[str, ...] = ()
) -> Call:
    """Return the call that gives the gradient in "x" or "bias", at the input's shape."""
    name = f"{forward.name}_backward"
    passed_on = list(_CHAIN)  # Of the forward call's options.
    scalars = []
    arrays = []
    if forward.name == "cross_entropy":
        passed_on += ["targets", "ignore_index", "label_smoothing"]
        if forward.has("label_smoothing"):  # Otherwise `target_gradient` has all of the weight.
            passed_on.append("weight")
        arrays = ["upstream", "label_sum", "target_gradient"]
        if forward.reduction == "mean":
            arrays.append("divisor")
    elif forward.name == "logsumexp":
        passed_on += ["bias", "where", "causal", "sinks", "b"]
        arrays = ["upstream"]
        name = name if operand == "x" else "logsumexp_bias_gradient"
    else:
        if operand == "bias":  # It is added after the scale and the cap.
            passed_on = ["temperature"]
        if forward.hides:
            scalars = [("hidden", 0.0 if forward.name == "softmax" else -inf)]
        if row_outputs:
            arrays = ["sink_probability"]
    if "softcap" in passed_on and forward.has("softcap"):
        arrays.append("logits")
    scalars += [(option, value) for option, value in forward.scalars if option in passed_on]
    arrays += [option for option in forward.array_names if option in passed_on]
    keepdims = bool(row_outputs)
    return Call(name, forward.axis, dtype, tuple(scalars), tuple(arrays), keepdims, row_outputs)


def backward_operands(forward: Call, backward: Call) -> list[str]:
    """Return the names of a backward call's arrays: "upstream", or one that was saved."""
    inputs = ["upstream", "result"] if forward.name in FROM_RESULT else ["x"]
    return inputs + ["x" if name == "logits" else name for name in backward.array_names]


def _unbroadcast(backend: Backend, gradient: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    if tuple(gradient.shape) == tuple(shape) and gradient.dtype == dtype:
        return gradient
    axes = summed_axes(gradient.shape, shape)
    return run(backend, "sum", (gradient,), axes, {}, dtype=dtype, keepdims=True)[0].reshape(shape)
