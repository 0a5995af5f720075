"""A model's output layer together with its loss, without ever holding all the logits."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from .._options.table import Options
from .._problem import functions
from ._autograd import is_transformed
from ._caller import TensorCaller, check_tensor
from ._direct import acc_dtype
from ._linear_chunks import Layer
from ._linear_operator import run_linear


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    dtype: torch.dtype | None = None,
    softcap: float | None = None,
    temperature: Tensor | float | None = None,
    batch_invariant: bool = False,
    group: ProcessGroup | None = None,
    first_class: int | None = None,
) -> Tensor:
    """Return `cross_entropy(F.linear(input, linear_weight, linear_bias), target, dim=-1)`.

    `input` is `(..., hidden)` and `linear_weight` is `(classes, hidden)`. They and `linear_bias`
    get first gradients. With a `group`, each rank has the same `input` and its own classes' rows of
    the weight. The result for 16-bit floats is float32 by default.

    >>> hidden, head = torch.randn(4, 16), torch.nn.Linear(16, 100)
    >>> nt.linear_cross_entropy(hidden, head.weight, torch.arange(4)).backward()
    """
    on = _LayerCaller(input, linear_weight, linear_bias, dtype, group, first_class)
    options = on.token_options(softcap, temperature, batch_invariant)
    targets = on.by_token("target", target, may_be_soft=True)
    loss = functions.cross_entropy(
        on, options, targets, weight, ignore_index, label_smoothing, z_loss, reduction
    )
    return loss.reshape(input.shape[:-1]) if reduction == "none" else loss


def linear_log_prob(
    input: Tensor,
    linear_weight: Tensor,
    indices: Tensor,
    *,
    linear_bias: Tensor | None = None,
    ignore_index: int = -100,
    return_entropy: bool = False,
    dtype: torch.dtype | None = None,
    softcap: float | None = None,
    temperature: Tensor | float | None = None,
    batch_invariant: bool = False,
    group: ProcessGroup | None = None,
    first_class: int | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Return `log_prob(F.linear(input, linear_weight, linear_bias), indices)`.

    The rest is as in `linear_cross_entropy`.

    >>> hidden, head = torch.randn(4, 16), torch.nn.Linear(16, 100)
    >>> nt.linear_log_prob(hidden, head.weight, torch.arange(4)).sum().backward()
    """
    on = _LayerCaller(input, linear_weight, linear_bias, dtype, group, first_class)
    options = on.token_options(softcap, temperature, batch_invariant)
    indices = on.by_token("indices", indices, may_be_soft=False)
    results = functions.log_prob(on, options, indices, ignore_index, return_entropy)
    if return_entropy:
        return results[0].reshape(input.shape[:-1]), results[1].reshape(input.shape[:-1])
    return results.reshape(input.shape[:-1])


def _checked_layer(input: Tensor, weight: Tensor, bias: Tensor | None) -> Layer:
    """Return it with one axis of tokens, and in the type that autocast would give `F.linear`."""
    named = {"input": input, "linear_weight": weight}
    if bias is not None:
        named["linear_bias"] = bias
    for name, tensor in named.items():
        check_tensor(name, tensor)
        if not tensor.is_floating_point():
            raise TypeError(f"{name} must hold floats; it holds {tensor.dtype}")
        if tensor.device != input.device:
            raise ValueError(f"{name} is on {tensor.device}, but input is on {input.device}")
    if weight.ndim != 2 or input.ndim < 1 or input.shape[-1] != weight.shape[1]:
        raise ValueError(
            "input must be (..., hidden) and linear_weight (classes, hidden); "
            f"they have the shapes {tuple(input.shape)} and {tuple(weight.shape)}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(
            f"linear_bias has shape {tuple(bias.shape)}, but there are {weight.shape[0]} classes"
        )

    device = input.device.type
    if device != "meta" and torch.is_autocast_enabled(device) and input.dtype != torch.float64:
        named = {name: each.to(torch.get_autocast_dtype(device)) for name, each in named.items()}
    for name, tensor in named.items():
        if tensor.dtype != named["input"].dtype:
            raise TypeError(f"{name} holds {tensor.dtype}, but input holds {input.dtype}")
    tokens = named["input"].reshape(_token_count(input), input.shape[-1])
    return Layer(tokens, named["linear_weight"], named.get("linear_bias"))


def _token_count(input: Tensor) -> int:
    return math.prod(input.shape[:-1])


class _LayerCaller(TensorCaller):
    """Runs an operation on the logits of an output layer, with one axis of tokens."""

    def __init__(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        dtype: torch.dtype | None,
        group: ProcessGroup | None,
        first_class: int | None,
    ) -> None:
        self.layer = _checked_layer(input, weight, bias)
        self.input_shape = tuple(input.shape)
        if is_transformed():
            raise TypeError("the linear functions have no forward mode, and none of torch.func")
        if not (dtype is None or (isinstance(dtype, torch.dtype) and dtype.is_floating_point)):
            raise TypeError(f"dtype must be one of PyTorch's float types; got {dtype!r}")
        tokens = self.layer.input
        super().__init__(
            tokens, -1, dtype or acc_dtype(tokens.dtype), "input", (group, first_class)
        )

    def class_count(self) -> int:
        return self.layer.weight.shape[0]

    def by_token(self, name: str, target: Tensor, may_be_soft: bool) -> Tensor:
        target = self.as_targets(name, target)
        classes = (self.class_count(),) if may_be_soft and target.is_floating_point() else ()
        shape = (*self.input_shape[:-1], *classes)
        if target.shape != shape:
            raise ValueError(
                f"{name} has shape {tuple(target.shape)}, but input has shape {self.input_shape}, "
                f"so it must have shape {shape}"
            )
        return target.reshape(self.x.shape[0], *classes)

    def token_options(
        self, softcap: float | None, temperature: Tensor | float | None, batch_invariant: bool
    ) -> Options:
        if isinstance(temperature, Tensor) and temperature.ndim:
            shape = (*self.input_shape[:-1], 1)
            sizes = zip(temperature.shape, shape[-temperature.ndim :], strict=True)
            if temperature.ndim > len(shape) or any(size not in (1, full) for size, full in sizes):
                raise ValueError(
                    f"temperature has shape {tuple(temperature.shape)}, "
                    f"but must broadcast to {shape}"
                )
            temperature = temperature.expand(shape).reshape(self.x.shape[0], 1)
        return self.options(
            softcap=softcap, temperature=temperature, batch_invariant=batch_invariant
        )

    def run(self, operation: str, options: Options, *args: Any, **fields: Any) -> Sequence[Tensor]:
        call, (_, *tensors) = self.call(operation, options, *args, **fields)
        return run_linear(call, self.layer, tensors)
