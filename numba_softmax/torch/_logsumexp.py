"""The operator for logsumexp. Its gradient is a softmax of the input."""

from typing import Any

from torch import Tensor

from .._dispatch import call
from ._operator import (
    LOGITS,
    NO_GRADIENTS,
    Logits,
    Pair,
    allocate_with_sinks,
    beside,
    gradient_type,
    operator,
    refuse_gradients,
    row_shape,
    save,
    saved,
    unbroadcast,
)

_FORWARD = "Tensor x, int[] dims, ScalarType dtype, bool keepdim, Tensor? b, bool signed"
_BACKWARD = "Tensor upstream, Tensor x, int[] dims, ScalarType dtype, Tensor? b, bool for_bias"


def _allocate(
    x: Tensor, dims: list[int], dtype: Any, keepdim: bool, b: Any, signed: bool, *_: Any
) -> Pair:
    value = x.new_empty(row_shape(x, dims, keepdim), dtype=dtype)
    return value, value.new_empty(value.shape if signed else 0)


@operator("logsumexp", f"({_FORWARD}, {LOGITS}) -> (Tensor, Tensor)", _allocate)
def logsumexp(
    x: Tensor, dims: list[int], dtype: Any, keepdim: bool, b: Any, signed: bool, *logits: Any
) -> Pair:
    value, no_sign = _allocate(x, dims, dtype, keepdim, b, False)
    options = Logits(*logits).options() | ({} if b is None else {"b": b})
    _, *sign = call("logsumexp", (x, value), dims, options, beside(x), keepdim, ("sign",) * signed)
    return value, sign[0] if signed else no_sign


def _allocate_gradient(
    upstream: Tensor, x: Tensor, dims: list[int], dtype: Any, b: Any, for_bias: bool, *logits: Any
) -> Pair:
    """The gradients of the input, or else of the bias, and of each row's sink."""
    return allocate_with_sinks(x, dims, dtype, *logits)


@operator("logsumexp_backward", f"({_BACKWARD}, {LOGITS}) -> (Tensor, Tensor)", _allocate_gradient)
def _gradient(
    upstream: Tensor, x: Tensor, dims: list[int], dtype: Any, b: Any, for_bias: bool, *logits: Any
) -> Pair:
    dx, no_sinks = _allocate_gradient(upstream, x, dims, dtype, b, for_bias)
    options = Logits(*logits).options() if for_bias else Logits(*logits).backward_options(x)
    options |= {"upstream": upstream.reshape(row_shape(x, dims))} | ({} if b is None else {"b": b})
    name = "logsumexp_bias_gradient" if for_bias else "logsumexp_backward"
    _, *dsinks = call(
        name, (x, dx), dims, options, beside(x), True, ("dsinks",) * ("sinks" in options)
    )
    return dx, dsinks[0] if dsinks else no_sinks


def _keep(ctx: Any, inputs: Any, output: Pair) -> None:
    x, dims, dtype, _, b, _, *logits = inputs
    refuse_gradients(b=b, temperature=Logits(*logits).temperatures)
    ctx.mark_non_differentiable(output[1])
    save(ctx, x, dims, x.dtype if x.is_floating_point() else dtype, b, *logits)


def _backward(ctx: Any, upstream: Tensor, _: Any) -> tuple[Any, ...]:
    x, dims, dtype, b, *rest = saved(ctx)
    logits, needs = Logits(*rest), Logits(*ctx.needs_input_grad[6:])
    dx, found = None, NO_GRADIENTS
    if ctx.needs_input_grad[0] or needs.sinks:
        dx, dsinks = _gradient(upstream, x, dims, dtype, b, False, *logits)
    if needs.sinks:
        found = found._replace(sinks=unbroadcast(dsinks, logits.sinks))
    if needs.bias:
        dbias, _ = _gradient(upstream, x, dims, gradient_type(logits.bias, x), b, True, *logits)
        found = found._replace(bias=unbroadcast(dbias, logits.bias))
    return dx if ctx.needs_input_grad[0] else None, *[None] * 5, *found


logsumexp.register_autograd(_backward, setup_context=_keep)
