"""The `Caller` of the `linear_` functions. It checks their layers, and flattens their tokens."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._options.table import Options
from ._autograd import is_transformed
from ._caller import Ranks, TensorCaller, check_broadcast, check_plain_tensor
from ._direct import acc_dtype
from ._linear_chunks import Layer
from ._linear_operator import run_linear

LayerArguments = tuple[Tensor, Tensor, Tensor | None]  # The input, the weight and the bias.
LINEAR_NAMES = ("input", "linear_weight", "linear_bias")
X_NAMES = ("x_input", "x_weight", "x_bias")
Y_NAMES = ("y_input", "y_weight", "y_bias")


class LayerCaller(TensorCaller):
    """Runs an operation on the logits of an output layer, or on those of a divergence's two."""

    def __init__(
        self,
        x: LayerArguments,
        dtype: torch.dtype | None,
        ranks: Ranks | None = None,
        y: LayerArguments | None = None,
    ) -> None:
        if y is None:
            self.layers = {"x": _checked_layer(x, LINEAR_NAMES)}
        else:
            self.layers = {"x": _checked_layer(x, X_NAMES), "y": _checked_layer(y, Y_NAMES)}
            _check_sides_agree(x, y)
        if is_transformed():
            raise TypeError("the linear functions have no forward mode, and none of torch.func")
        if not (dtype is None or (isinstance(dtype, torch.dtype) and dtype.is_floating_point)):
            raise TypeError(f"dtype must be one of PyTorch's float types; got {dtype!r}")
        dtype = dtype or acc_dtype(*[layer.input.dtype for layer in self.layers.values()])
        super().__init__(self.layers["x"].input, -1, dtype, "input", ranks)
        self.input_shape = tuple(x[0].shape)

    def class_count(self) -> int:
        return self.layers["x"].weight.shape[0]

    def run(self, operation: str, options: Options, *args: Any, **fields: Any) -> Sequence[Tensor]:
        flat = {name: self._by_token(operation, name, value) for name, value in options.items()}
        call, (_, *tensors) = self.call(operation, flat, *args, **fields)
        results = run_linear(call, self.layers, tensors)
        if call.reduction != "none" or len(self.input_shape) == 2:
            return results
        # No result may be a view. Changing a view in place drops the hooks on it, and FSDP reduces
        # the gradients from a hook on what a model returns.
        return [result.reshape(self.input_shape[:-1]).clone() for result in results]

    def _by_token(self, operation: str, name: str, value: Any) -> Any:
        """Check an option's shape, and flatten its axes of tokens into one, as for the input."""
        tokens, count = self.input_shape[:-1], self.x.shape[0]
        if name in ("targets", "probabilities"):
            classes = (self.class_count(),) if name == "probabilities" else ()
            if value.shape != (*tokens, *classes):
                raise ValueError(
                    f"{'indices' if operation == 'log_prob' else 'target'} has shape "
                    f"{tuple(value.shape)}, but input has shape {self.input_shape}, "
                    f"so it must have shape {(*tokens, *classes)}"
                )
            return value.reshape(count, *classes)
        if name == "temperature" and isinstance(value, Tensor) and value.ndim:
            check_broadcast(name, value, (*tokens, 1))
            return value.expand(*tokens, 1).reshape(count, 1)
        return value


def check_layer_shapes(layer: LayerArguments, names: Sequence[str]) -> None:
    input, weight, bias = layer
    if weight.ndim != 2 or input.ndim < 1 or input.shape[-1] != weight.shape[1]:
        raise ValueError(
            f"{names[0]} must be (..., hidden) and {names[1]} (classes, hidden); "
            f"they have the shapes {tuple(input.shape)} and {tuple(weight.shape)}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(
            f"{names[2]} has shape {tuple(bias.shape)}, but there are {weight.shape[0]} classes"
        )


def _checked_layer(layer: LayerArguments, names: Sequence[str]) -> Layer:
    """Check a layer, and return it with one axis of tokens.

    Under autocast, its tensors are converted to the type that `F.linear` would use.
    """
    input = layer[0]
    tensors: list[Tensor] = list(layer[:2] if layer[2] is None else layer)
    given = names[: len(tensors)]
    for name, tensor in zip(given, tensors, strict=True):
        check_plain_tensor(name, tensor)
        if not tensor.is_floating_point():
            raise TypeError(f"{name} must hold floats; it holds {tensor.dtype}")
        if tensor.device != input.device:
            raise ValueError(f"{name} is on {tensor.device}, but {names[0]} is on {input.device}")
    check_layer_shapes(layer, names)

    device = input.device.type
    if device != "meta" and torch.is_autocast_enabled(device) and input.dtype != torch.float64:
        tensors = [tensor.to(torch.get_autocast_dtype(device)) for tensor in tensors]
    for name, tensor in zip(given, tensors, strict=True):
        if tensor.dtype != tensors[0].dtype:
            raise TypeError(f"{name} holds {tensor.dtype}, but {names[0]} holds {input.dtype}")
    tokens = tensors[0].reshape(math.prod(input.shape[:-1]), input.shape[-1])
    return Layer(tokens, tensors[1], tensors[2] if len(tensors) > 2 else None)


def _check_sides_agree(x: LayerArguments, y: LayerArguments) -> None:
    if y[0].device != x[0].device:
        raise ValueError(f"y_input is on {y[0].device}, but x_input is on {x[0].device}")
    if y[0].shape[:-1] != x[0].shape[:-1]:
        raise ValueError(
            f"y_input has shape {tuple(y[0].shape)}, but x_input has shape {tuple(x[0].shape)}; "
            "they may differ only in the last axis"
        )
    if y[1].shape[0] != x[1].shape[0]:
        raise ValueError(f"y_weight has {y[1].shape[0]} classes, but x_weight has {x[1].shape[0]}")
