"""The operators for softmax and log_softmax. Their gradients start from the result."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from .._runtime.dispatch import call
from ._operator import (
    LOGITS,
    Logits,
    Pair,
    accumulator_dtype,
    allocate_with_sinks,
    gradient_type,
    logit_gradients,
    operator,
    own_device,
    refuse_gradients,
    save,
    saved,
    unbroadcast,
)


def _allocate_gradient(
    dy: Tensor,
    y: Tensor,
    dims: list[int],
    dtype: torch.dtype,
    hides: bool,
    x: Tensor | None,
    sink_probability: Tensor | None,
    *_: object,
) -> Pair:
    """The gradients of the input and of each row's sink."""
    shape = [0] if sink_probability is None else sink_probability.shape
    acc_dtype = accumulator_dtype(dy.dtype, y.dtype, dtype)
    return torch.empty_like(y, dtype=dtype), y.new_empty(shape, dtype=acc_dtype)


def _register(name: str, hidden: float) -> Any:
    """Return the operator `name`, which gives the value `hidden` to a hidden element."""

    @operator(
        name,
        f"(Tensor x, int[] dims, ScalarType dtype, {LOGITS}) -> (Tensor, Tensor)",
        allocate_with_sinks,
    )
    def forward(x: Tensor, dims: list[int], dtype: torch.dtype, *logits: Any) -> Pair:
        """The result, and the probability of each row's sink."""
        y = torch.empty_like(x, dtype=dtype)
        options = Logits(*logits).options()
        row_outputs = ("sink_probability",) * ("sinks" in options)
        _, *of_sinks = call(
            name,
            (x, y),
            dims,
            options,
            device=own_device(x),
            keepdims=True,
            row_outputs=row_outputs,
        )
        return y, of_sinks[0] if of_sinks else x.new_empty(
            0, dtype=accumulator_dtype(x.dtype, dtype)
        )

    schema = (
        "Tensor dy, Tensor y, int[] dims, ScalarType dtype, bool hides, Tensor? x, "
        "Tensor? sink_probability"
    )

    @operator(f"{name}_backward", f"({schema}, {LOGITS}) -> (Tensor, Tensor)", _allocate_gradient)
    def gradient(
        dy: Tensor,
        y: Tensor,
        dims: list[int],
        dtype: torch.dtype,
        hides: bool,
        x: Tensor | None,
        sink_probability: Tensor | None,
        *logits: Any,
    ) -> Pair:
        dx, sink_gradient = _allocate_gradient(dy, y, dims, dtype, hides, x, None)
        options = Logits(*logits).backward_options(x) | ({"hidden": hidden} if hides else {})
        arrays = dy, y, dx
        if sink_probability is None:
            call(f"{name}_backward", arrays, dims, options, device=own_device(y))
        else:
            options["sink_probability"] = sink_probability
            _, sink_gradient = call(
                f"{name}_backward",
                arrays,
                dims,
                options,
                device=own_device(y),
                keepdims=True,
                row_outputs=("sink_gradient",),
            )
        return dx, sink_gradient

    def keep(ctx: FunctionCtx, inputs: tuple[Any, ...], output: Pair) -> None:
        x, dims, _, *rest = inputs
        logits = Logits(*rest)
        y, sink_probability = output
        refuse_gradients(temperature=logits.temperatures)
        ctx.mark_non_differentiable(sink_probability)
        ctx.dims = dims
        ctx.dtype = x.dtype if x.is_floating_point() else y.dtype
        masks = logits.bias, logits.where, logits.sinks
        ctx.hides = logits.causal or any(each is not None for each in masks)
        bias = _if_differentiated(logits.bias)
        sinks = _if_differentiated(logits.sinks)
        # The options that a gradient passes through.
        chain = logits._replace(bias=None, where=None, causal=False, sinks=None)
        save(ctx, y, sink_probability, None if logits.softcap is None else x, bias, sinks, *chain)

    def backward(ctx: FunctionCtx, dy: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        y, sink_probability, x, bias, sinks, *chain = saved(ctx)
        dx = dbias = dsinks = None
        if sinks is not None:
            dx, dsinks = gradient(
                dy, y, ctx.dims, ctx.dtype, ctx.hides, x, sink_probability, *chain
            )
            dsinks = unbroadcast(dsinks, sinks)
        elif ctx.needs_input_grad[0]:
            dx, _ = gradient(dy, y, ctx.dims, ctx.dtype, ctx.hides, x, None, *chain)
        if bias is not None:
            after_bias = Logits(*chain)._replace(scale=None, softcap=None)
            dtype = gradient_type(bias, y)
            dbias, _ = gradient(dy, y, ctx.dims, dtype, ctx.hides, None, None, *after_bias)
            dbias = unbroadcast(dbias, bias)
        return dx if ctx.needs_input_grad[0] else None, None, None, *logit_gradients(dbias, dsinks)

    forward.register_autograd(backward, setup_context=keep)
    return forward


def _if_differentiated(tensor: Tensor | None) -> Tensor | None:
    return tensor if tensor is not None and tensor.requires_grad else None


softmax = _register("softmax", hidden=0.0)
log_softmax = _register("log_softmax", hidden=-math.inf)
