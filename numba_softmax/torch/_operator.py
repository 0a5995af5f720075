"""What the operators share: their options, their shapes and the sum behind a broadcast gradient."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from .._operations.interface import Function
from .._problem.option_values import logit_options
from .._problem.options import Options
from .._problem.shapes import reduced_axes
from .._runtime.dispatch import call

Pair = tuple[Tensor, Tensor]
LOGITS = (
    "float? scale, float? softcap, Tensor? bias, Tensor? where, bool causal, "
    "float? temperature, Tensor? temperatures, Tensor? sinks"
)


class Logits(NamedTuple):
    """The last arguments of an operator. A schema has no unions, so the temperature takes two."""

    scale: float | None = None
    softcap: float | None = None
    bias: Tensor | None = None
    where: Tensor | None = None
    causal: bool = False
    temperature: float | None = None
    temperatures: Tensor | None = None
    sinks: Tensor | None = None

    def options(self) -> Options:
        temperature = self.temperature if self.temperatures is None else self.temperatures
        return logit_options(
            self.scale, self.softcap, self.bias, self.where, self.causal, temperature, self.sinks
        )

    def backward_options(self, x: Tensor | None) -> Options:
        """Return the options and, for the slope of a soft cap, the input."""
        return self.options() | ({} if self.softcap is None else {"logits": x})


def logit_gradients(bias: Tensor | None, sinks: Tensor | None) -> tuple[Tensor | None, ...]:
    """Return a gradient for each field of `Logits`."""
    return tuple({"bias": bias, "sinks": sinks}.get(name) for name in Logits._fields)


def operator(name: str, schema: str, allocate: Function) -> Callable[[Function], Any]:
    """Register an operator. `allocate` takes its arguments and gives results with no values."""

    def register(function: Function) -> Any:
        registered = torch.library.custom_op(
            f"numba_softmax::{name}", function, mutates_args=(), schema=schema
        )
        registered.register_fake(allocate)
        return registered

    return register


def own_device(x: Tensor) -> str | None:
    """Return the `device` argument that computes where `x` lives."""
    return None if x.is_cuda else "cpu"


def refuse_gradients(**operands: Tensor | None) -> None:
    for name, tensor in operands.items():
        if tensor is not None and tensor.requires_grad:
            raise TypeError(
                f"{name} requires a gradient, which it cannot get; pass {name}.detach()"
            )


def save(ctx: FunctionCtx, *values: object) -> None:
    """Keep tensors and other values for the backward pass, which gets them from `saved`."""
    ctx.save_for_backward(*(each if isinstance(each, Tensor) else None for each in values))
    ctx.others = [None if isinstance(each, Tensor) else each for each in values]


def saved(ctx: FunctionCtx) -> list[Any]:
    pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
    return [other if tensor is None else tensor for tensor, other in pairs]


def row_shape(x: Tensor, dims: Sequence[int], keep: bool = True) -> list[int]:
    axes = reduced_axes(tuple(dims), x.ndim)
    return [1 if a in axes else size for a, size in enumerate(x.shape) if keep or a not in axes]


def accumulator_dtype(*dtypes: torch.dtype) -> torch.dtype:
    """Return the type of the row outputs of a call on operands of these types."""
    at_most_32_bits = all(each.is_floating_point and each != torch.float64 for each in dtypes)
    return torch.float32 if at_most_32_bits else torch.float64


def allocate_with_sinks(x: Tensor, dims: list[int], dtype: torch.dtype, *logits: Any) -> Pair:
    """Return a tensor like `x`, and one for each row's sink, which is empty if there are none."""
    shape = [0] if Logits(*logits).sinks is None else row_shape(x, dims)
    return torch.empty_like(x, dtype=dtype), x.new_empty(
        shape, dtype=accumulator_dtype(x.dtype, dtype)
    )


def _allocate_sum(x: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return x.new_empty(shape, dtype=dtype)


@operator("sum_to", "(Tensor x, SymInt[] shape, ScalarType dtype) -> Tensor", _allocate_sum)
def _sum_to(x: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    out = _allocate_sum(x, shape, dtype)
    with_all_axes = out.view([1] * (x.ndim - out.ndim) + list(shape))
    axes = tuple(axis for axis, size in enumerate(with_all_axes.shape) if size == 1)
    call("sum", (x, with_all_axes), axes, {}, device=own_device(x), keepdims=True)
    return out


def gradient_type(operand: Tensor, x: Tensor) -> torch.dtype:
    """Return the type for a gradient in `x`'s shape. One that is yet to be summed stays wide."""
    return operand.dtype if operand.shape == x.shape else accumulator_dtype(operand.dtype)


def unbroadcast(gradient: Tensor, operand: Tensor) -> Tensor:
    """Return the gradient of an operand that was broadcast."""
    if gradient.shape == operand.shape and gradient.dtype == operand.dtype:
        return gradient
    return _sum_to(gradient, operand.shape, operand.dtype)
