"""The operator for cross entropy. Between its passes it keeps two numbers for each row."""

from typing import Any

import torch
from torch import Tensor

from .. import _loss, _options
from .._dispatch import call
from ._operator import (
    Logits,
    beside,
    operator,
    refuse_gradients,
    row_shape,
    save,
    saved,
    work_type,
)

_SETTINGS = (
    "Tensor? weight, int ignore_index, float label_smoothing, "
    "float? softcap, float? temperature, Tensor? temperatures"
)
_FORWARD = f"Tensor x, Tensor target, ScalarType dtype, str reduction, {_SETTINGS}"
_KEPT = "Tensor counted, Tensor mass, Tensor? divisor"
_BACKWARD = f"Tensor upstream, Tensor x, Tensor target, {_KEPT}, {_SETTINGS}"


def _classes(x: Tensor) -> int:
    return 1 if x.ndim > 1 else 0


def _logits(softcap: Any, temperature: Any, temperatures: Any) -> Logits:
    return Logits(softcap=softcap, temperature=temperature, temperatures=temperatures)


def _allocate(x: Tensor, target: Tensor, dtype: Any, reduction: str, *_: Any) -> tuple[Tensor, ...]:
    """The loss, and then each row's weight and mass and the mean's divisor."""
    rows, real = row_shape(x, [_classes(x)], keep=False), work_type(x.dtype, dtype)
    kept = (
        x.new_empty(shape, dtype=real) for shape in (rows, rows, [] if reduction == "mean" else [0])
    )
    return x.new_empty(rows if reduction == "none" else [], dtype=dtype), *kept


@operator("cross_entropy", f"({_FORWARD}) -> (Tensor, Tensor, Tensor, Tensor)", _allocate)
def cross_entropy(
    x: Tensor, target: Tensor, dtype: Any, reduction: str, *settings: Any
) -> tuple[Tensor, ...]:
    loss = x.new_empty(
        row_shape(x, [_classes(x)], False) if reduction == "none" else [], dtype=dtype
    )
    options = _logits(*settings[3:]).options() | _options.loss(target, *settings[:3])
    _, counted, mass, *divisor = _loss.cross_entropy(
        x, loss, _classes(x), options, reduction, beside(x), saved=True
    )
    return loss, counted, mass, divisor[0] if divisor else mass.new_empty(0)


@operator(
    "cross_entropy_backward", f"({_BACKWARD}) -> Tensor", lambda _, x, *rest: torch.empty_like(x)
)
def _gradient(
    upstream: Tensor,
    x: Tensor,
    target: Tensor,
    counted: Tensor,
    mass: Tensor,
    divisor: Any,
    *settings: Any,
) -> Tensor:
    options = _logits(*settings[3:]).backward_options(x) | _options.loss(target, *settings[:3])
    if "label_smoothing" not in options:
        options.pop("weight", None)  # The target's own is in `counted`.
    rows = {"upstream": upstream, "counted": counted, "mass": mass, "divisor": divisor}
    for name, tensor in rows.items():
        if tensor is not None:
            options[name] = tensor.unsqueeze(_classes(x)) if tensor.ndim else tensor
    return call(
        "cross_entropy_backward", (x, torch.empty_like(x)), _classes(x), options, beside(x)
    )[0]


def _keep(ctx: Any, inputs: Any, output: Any) -> None:
    (x, target, _, reduction, *settings), (_, counted, mass, divisor) = inputs, output
    refuse_gradients(weight=settings[0], temperature=settings[-1])
    ctx.mark_non_differentiable(counted, mass, divisor)
    save(ctx, x, target, counted, mass, divisor if reduction == "mean" else None, *settings)


def _backward(ctx: Any, upstream: Tensor, *_: Any) -> tuple[Any, ...]:
    return _gradient(upstream, *saved(ctx)), *[None] * (len(ctx.needs_input_grad) - 1)


cross_entropy.register_autograd(_backward, setup_context=_keep)
