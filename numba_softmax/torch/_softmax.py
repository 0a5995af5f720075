"""The operators for softmax and log_softmax. Their gradients start from the result."""

import math
from typing import Any

import torch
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
    save,
    saved,
    unbroadcast,
    work_type,
)


def _allocate_gradient(
    dy: Tensor, y: Tensor, dims: list[int], dtype: Any, hides: bool, x: Any, share: Any, *_: Any
) -> Pair:
    """The gradients of the input and of each row's sink."""
    shape, real = [0] if share is None else share.shape, work_type(dy.dtype, y.dtype, dtype)
    return torch.empty_like(y, dtype=dtype), y.new_empty(shape, dtype=real)


def _register(name: str, hidden: float) -> Any:
    """Return the operator `name`, which gives the value `hidden` to a hidden entry."""

    @operator(
        name,
        f"(Tensor x, int[] dims, ScalarType dtype, {LOGITS}) -> (Tensor, Tensor)",
        allocate_with_sinks,
    )
    def forward(x: Tensor, dims: list[int], dtype: Any, *logits: Any) -> Pair:
        """The result, and the share of each row that its sink takes."""
        y, options = torch.empty_like(x, dtype=dtype), Logits(*logits).options()
        reports = ("share",) * ("sinks" in options)
        _, *share = call(name, (x, y), dims, options, beside(x), True, reports)
        return y, share[0] if share else x.new_empty(0, dtype=work_type(x.dtype, dtype))

    schema = (
        "Tensor dy, Tensor y, int[] dims, ScalarType dtype, bool hides, Tensor? x, Tensor? share"
    )

    @operator(f"{name}_backward", f"({schema}, {LOGITS}) -> (Tensor, Tensor)", _allocate_gradient)
    def gradient(
        dy: Tensor,
        y: Tensor,
        dims: list[int],
        dtype: Any,
        hides: bool,
        x: Any,
        share: Any,
        *logits: Any,
    ) -> Pair:
        dx, dsinks = _allocate_gradient(dy, y, dims, dtype, hides, x, None)
        options = Logits(*logits).backward_options(x) | ({"hidden": hidden} if hides else {})
        given, run = (dy, y, dx), beside(y)
        if share is None:
            call(f"{name}_backward", given, dims, options, run)
        else:
            options["share"] = share
            _, dsinks = call(f"{name}_backward", given, dims, options, run, True, ("dsinks",))
        return dx, dsinks

    def keep(ctx: Any, inputs: Any, output: Pair) -> None:
        (x, dims, _), logits, (y, share) = inputs[:3], Logits(*inputs[3:]), output
        refuse_gradients(temperature=logits.temperatures)
        ctx.mark_non_differentiable(share)
        ctx.dims, ctx.dtype = dims, x.dtype if x.is_floating_point() else y.dtype
        masks = logits.bias, logits.where, logits.sinks
        ctx.hides = logits.causal or any(each is not None for each in masks)
        bias, sinks = (
            each if each is not None and each.requires_grad else None for each in masks[::2]
        )
        through = logits._replace(bias=None, where=None, causal=False, sinks=None)
        save(ctx, y, share, None if logits.softcap is None else x, bias, sinks, *through)

    def backward(ctx: Any, dy: Tensor, _: Any) -> tuple[Any, ...]:
        y, share, x, bias, sinks, *logits = saved(ctx)
        dx, found, share = None, NO_GRADIENTS, None if sinks is None else share
        if ctx.needs_input_grad[0] or sinks is not None:
            dx, dsinks = gradient(dy, y, ctx.dims, ctx.dtype, ctx.hides, x, share, *logits)
        if sinks is not None:
            found = found._replace(sinks=unbroadcast(dsinks, sinks))
        if bias is not None:
            after_bias = Logits(*logits)._replace(scale=None, softcap=None)
            dtype = gradient_type(bias, y)
            dbias, _ = gradient(dy, y, ctx.dims, dtype, ctx.hides, None, None, *after_bias)
            found = found._replace(bias=unbroadcast(dbias, bias))
        return dx if ctx.needs_input_grad[0] else None, None, None, *found

    forward.register_autograd(backward, setup_context=keep)
    return forward


softmax, log_softmax = _register("softmax", 0.0), _register("log_softmax", -math.inf)
