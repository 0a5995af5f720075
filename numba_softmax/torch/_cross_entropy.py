"""The operator for cross entropy. Between its passes it keeps two numbers for each row."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from .._api.loss import reduced_loss
from .._problem.option_values import loss_options
from .._runtime.dispatch import call
from ._operator import (
    Logits,
    accumulator_dtype,
    operator,
    own_device,
    refuse_gradients,
    row_shape,
    save,
    saved,
)

_SETTINGS = (
    "Tensor? weight, int ignore_index, float label_smoothing, "
    "float? softcap, float? temperature, Tensor? temperatures"
)
_FORWARD = f"Tensor x, Tensor target, ScalarType dtype, str reduction, {_SETTINGS}"
_KEPT = "Tensor target_weight, Tensor label_sum, Tensor? divisor"
_BACKWARD = f"Tensor upstream, Tensor x, Tensor target, {_KEPT}, {_SETTINGS}"


def _classes(x: Tensor) -> int:
    return 1 if x.ndim > 1 else 0


def _logits(
    softcap: float | None, temperature: float | None, temperatures: Tensor | None
) -> Logits:
    return Logits(softcap=softcap, temperature=temperature, temperatures=temperatures)


def _allocate(
    x: Tensor, target: Tensor, dtype: torch.dtype, reduction: str, *_: object
) -> tuple[Tensor, ...]:
    """The loss, and then each row's target weight and label sum, and the mean's divisor."""
    rows = row_shape(x, [_classes(x)], keep=False)
    acc_dtype = accumulator_dtype(x.dtype, dtype)
    kept = (
        x.new_empty(shape, dtype=acc_dtype)
        for shape in (rows, rows, [] if reduction == "mean" else [0])
    )
    return x.new_empty(rows if reduction == "none" else [], dtype=dtype), *kept


@operator("cross_entropy", f"({_FORWARD}) -> (Tensor, Tensor, Tensor, Tensor)", _allocate)
def cross_entropy(
    x: Tensor, target: Tensor, dtype: torch.dtype, reduction: str, *settings: Any
) -> tuple[Tensor, ...]:
    loss = x.new_empty(
        row_shape(x, [_classes(x)], keep=False) if reduction == "none" else [], dtype=dtype
    )
    options = _logits(*settings[3:]).options() | loss_options(target, *settings[:3])
    _, target_weight, label_sum, *divisor = reduced_loss(
        x, loss, _classes(x), options, reduction, device=own_device(x), for_backward=True
    )
    return loss, target_weight, label_sum, divisor[0] if divisor else label_sum.new_empty(0)


@operator(
    "cross_entropy_backward", f"({_BACKWARD}) -> Tensor", lambda _, x, *rest: torch.empty_like(x)
)
def _gradient(
    upstream: Tensor,
    x: Tensor,
    target: Tensor,
    target_weight: Tensor,
    label_sum: Tensor,
    divisor: Tensor | None,
    *settings: Any,
) -> Tensor:
    options = _logits(*settings[3:]).backward_options(x) | loss_options(target, *settings[:3])
    if "label_smoothing" not in options:
        options.pop("weight", None)  # The target's own is in `target_weight`.
    rows = {
        "upstream": upstream,
        "target_weight": target_weight,
        "label_sum": label_sum,
        "divisor": divisor,
    }
    for name, tensor in rows.items():
        if tensor is not None:
            options[name] = tensor.unsqueeze(_classes(x)) if tensor.ndim else tensor
    return call(
        "cross_entropy_backward",
        (x, torch.empty_like(x)),
        _classes(x),
        options,
        device=own_device(x),
    )[0]


def _keep(ctx: FunctionCtx, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, target, _, reduction, *settings = inputs
    _, target_weight, label_sum, divisor = output
    refuse_gradients(weight=settings[0], temperature=settings[-1])
    ctx.mark_non_differentiable(target_weight, label_sum, divisor)
    save(
        ctx,
        x,
        target,
        target_weight,
        label_sum,
        divisor if reduction == "mean" else None,
        *settings,
    )


def _backward(ctx: FunctionCtx, upstream: Tensor, *_: object) -> tuple[Tensor | None, ...]:
    return _gradient(upstream, *saved(ctx)), *[None] * (len(ctx.needs_input_grad) - 1)


cross_entropy.register_autograd(_backward, setup_context=_keep)
