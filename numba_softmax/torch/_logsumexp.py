"""The operator for logsumexp. Its gradient is a softmax of the input."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from .._runtime.dispatch import call
from ._operator import (
    LOGITS,
    Logits,
    Pair,
    allocate_with_sinks,
    gradient_type,
    logit_gradients,
    operator,
    own_device,
    refuse_gradients,
    row_shape,
    save,
    saved,
    unbroadcast,
)

_FORWARD = "Tensor x, int[] dims, ScalarType dtype, bool keepdim, Tensor? b, bool signed"
_BACKWARD = "Tensor upstream, Tensor x, int[] dims, ScalarType dtype, Tensor? b, bool for_bias"


def _allocate(
    x: Tensor,
    dims: list[int],
    dtype: torch.dtype,
    keepdim: bool,
    b: Tensor | None,
    signed: bool,
    *_: object,
) -> Pair:
    value = x.new_empty(row_shape(x, dims, keepdim), dtype=dtype)
    return value, value.new_empty(value.shape if signed else 0)


@operator("logsumexp", f"({_FORWARD}, {LOGITS}) -> (Tensor, Tensor)", _allocate)
def logsumexp(
    x: Tensor,
    dims: list[int],
    dtype: torch.dtype,
    keepdim: bool,
    b: Tensor | None,
    signed: bool,
    *logits: Any,
) -> Pair:
    value, no_sign = _allocate(x, dims, dtype, keepdim, b, signed=False)
    options = Logits(*logits).options() | ({} if b is None else {"b": b})
    _, *sign = call(
        "logsumexp",
        (x, value),
        dims,
        options,
        device=own_device(x),
        keepdims=keepdim,
        row_outputs=("sign",) * signed,
    )
    return value, sign[0] if signed else no_sign


def _allocate_gradient(
    upstream: Tensor,
    x: Tensor,
    dims: list[int],
    dtype: torch.dtype,
    b: Tensor | None,
    for_bias: bool,
    *logits: Any,
) -> Pair:
    """The gradients of the input, or else of the bias, and of each row's sink."""
    return allocate_with_sinks(x, dims, dtype, *logits)


@operator("logsumexp_backward", f"({_BACKWARD}, {LOGITS}) -> (Tensor, Tensor)", _allocate_gradient)
def _gradient(
    upstream: Tensor,
    x: Tensor,
    dims: list[int],
    dtype: torch.dtype,
    b: Tensor | None,
    for_bias: bool,
    *logits: Any,
) -> Pair:
    dx, no_sinks = _allocate_gradient(upstream, x, dims, dtype, b, for_bias)
    options = Logits(*logits).options() if for_bias else Logits(*logits).backward_options(x)
    options |= {"upstream": upstream.reshape(row_shape(x, dims))} | ({} if b is None else {"b": b})
    name = "logsumexp_bias_gradient" if for_bias else "logsumexp_backward"
    _, *sink_gradient = call(
        name,
        (x, dx),
        dims,
        options,
        device=own_device(x),
        keepdims=True,
        row_outputs=("sink_gradient",) * ("sinks" in options),
    )
    return dx, sink_gradient[0] if sink_gradient else no_sinks


def _keep(ctx: FunctionCtx, inputs: tuple[Any, ...], output: Pair) -> None:
    x, dims, dtype, _, b, _, *logits = inputs
    refuse_gradients(b=b, temperature=Logits(*logits).temperatures)
    ctx.mark_non_differentiable(output[1])
    save(ctx, x, dims, x.dtype if x.is_floating_point() else dtype, b, *logits)


def _backward(ctx: FunctionCtx, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    x, dims, dtype, b, *rest = saved(ctx)
    logits = Logits(*rest)
    needs = Logits(*ctx.needs_input_grad[6:])
    dx = dbias = dsinks = None
    if ctx.needs_input_grad[0] or needs.sinks:
        dx, sink_gradient = _gradient(upstream, x, dims, dtype, b, False, *logits)
    if needs.sinks:
        dsinks = unbroadcast(sink_gradient, logits.sinks)
    if needs.bias:
        dbias, _ = _gradient(upstream, x, dims, gradient_type(logits.bias, x), b, True, *logits)
        dbias = unbroadcast(dbias, logits.bias)
    return dx if ctx.needs_input_grad[0] else None, *[None] * 5, *logit_gradients(dbias, dsinks)


logsumexp.register_autograd(_backward, setup_context=_keep)
