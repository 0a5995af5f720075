"""A model's output layer together with its loss, without ever holding all the logits."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from .._problem.option_values import check_reduction
from .._problem.options import Options
from ._arguments import check_tensor, is_set, logit_options, loss_options, make_call, target_tensor
from ._autograd import is_transformed
from ._direct import acc_dtype
from ._linear_chunks import Layer
from ._linear_operator import run_linear
from ._ranks import in_own_classes, name_of_group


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
    check_reduction(reduction)
    layer = _checked_layer(input, linear_weight, linear_bias)
    target = target_tensor("target", target, input)
    target = _by_token("target", target, input, linear_weight, may_be_soft=True)
    name, options = loss_options(target, weight, ignore_index, label_smoothing, z_loss)
    options |= _logit_options(input, softcap, temperature, batch_invariant)
    (loss,) = _run(name, layer, options, dtype, group, first_class, reduction=reduction)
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
    layer = _checked_layer(input, linear_weight, linear_bias)
    indices = target_tensor("indices", indices, input)
    indices = _by_token("indices", indices, input, linear_weight, may_be_soft=False)
    options = _logit_options(input, softcap, temperature, batch_invariant)
    options |= {"targets": indices, "ignore_index": ignore_index}
    row_outputs = ("entropy",) if is_set("return_entropy", return_entropy) else ()
    results = _run("log_prob", layer, options, dtype, group, first_class, row_outputs=row_outputs)
    shaped = tuple(result.reshape(input.shape[:-1]) for result in results)
    return shaped if return_entropy else shaped[0]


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


def _by_token(
    name: str, target: Tensor, input: Tensor, weight: Tensor, may_be_soft: bool
) -> Tensor:
    classes = weight.shape[:1] if may_be_soft and target.is_floating_point() else ()
    if target.shape != (*input.shape[:-1], *classes):
        raise ValueError(
            f"{name} has shape {tuple(target.shape)}, but input has shape {tuple(input.shape)}, "
            f"so it must have shape {(*input.shape[:-1], *classes)}"
        )
    return target.reshape(_token_count(input), *classes)


def _logit_options(
    input: Tensor, softcap: float | None, temperature: Tensor | float | None, batch_invariant: bool
) -> Options:
    if isinstance(temperature, Tensor) and temperature.ndim:
        shape = (*input.shape[:-1], 1)
        sizes = zip(temperature.shape, shape[-temperature.ndim :], strict=True)
        if temperature.ndim > len(shape) or any(size not in (1, full) for size, full in sizes):
            raise ValueError(
                f"temperature has shape {tuple(temperature.shape)}, but must broadcast to {shape}"
            )
        temperature = temperature.expand(shape).reshape(_token_count(input), 1)
    return logit_options(softcap=softcap, temperature=temperature, batch_invariant=batch_invariant)


def _run(
    name: str,
    layer: Layer,
    options: Options,
    dtype: torch.dtype | None,
    group: ProcessGroup | None,
    first_class: int | None,
    **fields: Any,
) -> list[Tensor]:
    """`fields` are those of the `Call`."""
    input, weight, _ = layer
    if is_transformed():
        raise TypeError("the linear functions have no forward mode, and none of torch.func")
    if not (dtype is None or (isinstance(dtype, torch.dtype) and dtype.is_floating_point)):
        raise TypeError(f"dtype must be one of PyTorch's float types; got {dtype!r}")
    if group is not None or first_class is not None:
        options = in_own_classes(options, group, first_class, weight.shape[0])
    call, (_, *tensors) = make_call(name, input, -1, options, dtype or acc_dtype(input.dtype))
    call = call._replace(group=name_of_group(group), **fields)
    return run_linear(call, layer, tensors)
