"""The gradients in the inputs, the bias and the sinks, from the backward kernels."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from math import inf

from .._operations.divergences import NORMALISERS
from .._support.dtypes import Array
from .calls import Arrays, Backend, Call, DType, run, summed_axes
from .saved import DIVERGENCES, FROM_RESULT, LOSSES, Saved, row_outputs_to_save

_CHAIN = ("scale", "softcap", "temperature")  # The options that a gradient passes back through.
_TARGETS = ("targets", "ignore_index", "probabilities")


def kernel_gradients(
    backend: Backend, saved: Saved, upstreams: Arrays, wanted: Collection[str]
) -> Arrays:
    """Return the gradient in each `wanted` operand, given those in some of the outputs."""
    forward = saved.call

    def array(name: str) -> Array:
        value = upstreams[name] if name in upstreams else saved.arrays[name]
        is_per_row = name in forward.row_outputs or (
            name in upstreams and forward.name not in FROM_RESULT
        )
        return saved.per_row(value) if is_per_row and value.ndim else value

    def gradient_in(operand: str, dtype: DType | None, *row_outputs: str) -> Sequence[Array]:
        backward = backward_call(forward, operand, dtype, row_outputs, tuple(upstreams))
        return backend.run(backward, [array(name) for name in backward_operands(forward, backward)])

    gradients = {}
    x_shape, x_dtype = saved.types["x"]
    if "sinks" in wanted:
        dtype = x_dtype if "x" in wanted else None  # Integers have no gradient of their own type.
        gradients["x"], of_rows = gradient_in("x", dtype, "sink_gradient")
        gradients["sinks"] = _unbroadcast(backend, of_rows, *saved.types["sinks"])
    elif "x" in wanted:
        (gradients["x"],) = gradient_in("x", x_dtype)
    if "y" in wanted:
        (gradients["y"],) = gradient_in("y", saved.types["y"][1])
    if "bias" in wanted:
        shape, dtype = saved.types["bias"]
        is_summed = tuple(shape) != tuple(x_shape)  # Then it is rounded after that.
        (gradient,) = gradient_in("bias", backend.acc_dtype(dtype) if is_summed else dtype)
        gradients["bias"] = _unbroadcast(backend, gradient, shape, dtype)
    return gradients


@lru_cache(1024)
def backward_call(
    forward: Call,
    operand: str,
    dtype: DType | None,
    row_outputs: tuple[str, ...] = (),
    upstreams: tuple[str, ...] = ("upstream",),
) -> Call:
    """Return the call that gives the gradient in "x", "y" or "bias", at the input's shape."""
    name = f"{forward.name}_backward"
    passed_on = list(_CHAIN)  # Of the forward call's options.
    scalars = []
    arrays = [*upstreams, *row_outputs_to_save(forward)]
    if forward.name in LOSSES:
        passed_on += ["where", *_TARGETS, "label_smoothing"]
        if forward.has("label_smoothing") or forward.has("probabilities"):
            passed_on.append("weight")  # Otherwise `target_gradient` has all of it.
        if forward.reduction == "mean":
            arrays.append("divisor")
    elif forward.name in ("log_prob", "entropy"):
        name = "log_prob_backward"
        passed_on += ["where", *_TARGETS]
    elif forward.name in DIVERGENCES:
        name = forward.name.replace("divergence", f"gradient_in_{operand}")
        passed_on += ["where", "y", "x_share", "y_share", *NORMALISERS]
    elif forward.name == "logsumexp":
        passed_on += ["bias", "where", "causal", "sinks", "b"]
        name = name if operand == "x" else "logsumexp_bias_gradient"
    else:
        if operand == "bias":  # It is added after the scale and the cap.
            passed_on = ["temperature"]
        if forward.hides:
            scalars = [("hidden", 0.0 if forward.name == "softmax" else -inf)]
        arrays = ["sink_probability"] if row_outputs else []  # The upstream gradient is an input.
    # `log_prob_backward` takes the cap's slope from its input, which it has not made into logits.
    if "softcap" in passed_on and forward.has("softcap") and name != "log_prob_backward":
        arrays.append("logits")
    passed_on += ["batch_invariant", "offsets"]
    scalars += [(option, value) for option, value in forward.scalars if option in passed_on]
    arrays += [option for option in forward.array_names if option in passed_on]
    keepdims = bool(row_outputs)
    return Call(name, forward.axis, dtype, tuple(scalars), tuple(arrays), keepdims, row_outputs)


def backward_operands(forward: Call, backward: Call) -> list[str]:
    """Return the names of a backward call's arrays: upstream gradients, or what was saved."""
    inputs = ["upstream", "result"] if forward.name in FROM_RESULT else ["x"]
    return inputs + ["x" if name == "logits" else name for name in backward.array_names]


def _unbroadcast(backend: Backend, gradient: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    if tuple(gradient.shape) == tuple(shape) and gradient.dtype == dtype:
        return gradient
    axes = summed_axes(gradient.shape, shape)
    return run(backend, "sum", (gradient,), axes, {}, dtype=dtype, keepdims=True)[0].reshape(shape)
