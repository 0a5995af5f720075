"""What the operators share: their options, their shapes and the sum behind a broadcast gradient."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _options
from .._dispatch import Run, call
from .._forms import reduced_axes
from .._operations import Function

Pair = tuple[Tensor, Tensor]
LOGITS = (
    "float? scale, float? softcap, Tensor? bias, Tensor? where, bool causal, "
    "float? temperature, Tensor? temperatures, Tensor? sinks"
)


class Logits(NamedTuple):
    """The last arguments of an operator. A schema has no unions, so the temperature takes two."""

    scale: Any = None
    softcap: Any = None
    bias: Any = None
    where: Any = None
    causal: Any = False
    temperature: Any = None
    temperatures: Any = None
    sinks: Any = None

    def options(self) -> _options.Options:
        heat = self.temperature if self.temperatures is None else self.temperatures
        return _options.logits(*self[:5], heat, self.sinks)

    def backward_options(self, x: Tensor | None) -> _options.Options:
        """Return the options and, for the slope of a soft cap, the input."""
        return self.options() | ({} if self.softcap is None else {"logits": x})


NO_GRADIENTS = Logits(causal=None)


def operator(name: str, schema: str, allocate: Function) -> Callable[[Function], Any]:
    """Register an operator. `allocate` takes its arguments and gives results with no values."""

    def register(function: Function) -> Any:
        made = torch.library.custom_op(
            f"numba_softmax::{name}", function, mutates_args=(), schema=schema
        )
        made.register_fake(allocate)
        return made

    return register


def beside(x: Tensor) -> Run:
    """Return the run arguments that compute where `x` lives."""
    return None, None, None if x.is_cuda else "cpu", None


def refuse_gradients(**operands: Tensor | None) -> None:
    for name, tensor in operands.items():
        if tensor is not None and tensor.requires_grad:
            raise TypeError(
                f"{name} requires a gradient, which it cannot get; pass {name}.detach()"
            )


def save(context: Any, *values: Any) -> None:
    """Keep tensors and other values for the backward pass, which gets them from `saved`."""
    context.save_for_backward(*(each if isinstance(each, Tensor) else None for each in values))
    context.others = [None if isinstance(each, Tensor) else each for each in values]


def saved(context: Any) -> list[Any]:
    pairs = zip(context.saved_tensors, context.others, strict=True)
    return [other if tensor is None else tensor for tensor, other in pairs]


def row_shape(x: Tensor, dims: Sequence[int], keep: bool = True) -> list[int]:
    axes = reduced_axes(tuple(dims), x.ndim)
    return [1 if a in axes else size for a, size in enumerate(x.shape) if keep or a not in axes]


def work_type(*dtypes: torch.dtype) -> torch.dtype:
    """Return the type of the reports of a call on operands of these types."""
    narrow = all(each.is_floating_point and each != torch.float64 for each in dtypes)
    return torch.float32 if narrow else torch.float64


def allocate_with_sinks(x: Tensor, dims: list[int], dtype: Any, *logits: Any) -> Pair:
    """Return a tensor like `x`, and one for each row's sink, which is empty if there are none."""
    shape = [0] if Logits(*logits).sinks is None else row_shape(x, dims)
    return torch.empty_like(x, dtype=dtype), x.new_empty(shape, dtype=work_type(x.dtype, dtype))


def _allocate_sum(x: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return x.new_empty(shape, dtype=dtype)


@operator("sum_to", "(Tensor x, SymInt[] shape, ScalarType dtype) -> Tensor", _allocate_sum)
def _sum_to(x: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    out = _allocate_sum(x, shape, dtype)
    lined_up = out.view([1] * (x.ndim - out.ndim) + list(shape))
    axes = tuple(axis for axis, size in enumerate(lined_up.shape) if size == 1)
    call("sum", (x, lined_up), axes, {}, beside(x), keepdims=True)
    return out


def gradient_type(operand: Tensor, x: Tensor) -> torch.dtype:
    """Return the type for a gradient in `x`'s shape. One that is yet to be summed stays wide."""
    return operand.dtype if operand.shape == x.shape else work_type(operand.dtype)


def unbroadcast(gradient: Tensor, operand: Tensor) -> Tensor:
    """Return the gradient of an operand that was broadcast."""
    if gradient.shape == operand.shape and gradient.dtype == operand.dtype:
        return gradient
    return _sum_to(gradient, operand.shape, operand.dtype)
