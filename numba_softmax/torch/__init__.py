"""The functions as PyTorch operators, with autograd, autocast and `torch.compile`.

They compute where the tensor lives. Keyword options are those of `numba_softmax.softmax`. Gradients
flow to the input, `bias` and `sinks`; any other operand that requires one is a TypeError.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from . import _cross_entropy, _logsumexp, _softmax
from ._operator import Logits

__all__ = ["cross_entropy", "log_softmax", "logsumexp", "softmax"]
Dim = int | Sequence[int] | None


def softmax(
    input: Tensor,
    dim: Dim,
    *,
    dtype: torch.dtype | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    bias: Tensor | None = None,
    where: Tensor | None = None,
    causal: bool = False,
    temperature: Tensor | float | None = None,
    sinks: Tensor | float | None = None,
) -> Tensor:
    """As `torch.softmax`. The backward pass keeps the result, and the input only for `softcap`."""
    logits = _logits(input, scale, softcap, bias, where, causal, temperature, sinks)
    return _softmax.softmax(input, _dims(input, dim), _type(input, dtype), *logits)[0]


def log_softmax(
    input: Tensor,
    dim: Dim,
    *,
    dtype: torch.dtype | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    bias: Tensor | None = None,
    where: Tensor | None = None,
    causal: bool = False,
    temperature: Tensor | float | None = None,
    sinks: Tensor | float | None = None,
) -> Tensor:
    """As `torch.log_softmax`."""
    logits = _logits(input, scale, softcap, bias, where, causal, temperature, sinks)
    return _softmax.log_softmax(input, _dims(input, dim), _type(input, dtype), *logits)[0]


def logsumexp(
    input: Tensor,
    dim: Dim,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    b: Tensor | float | None = None,
    return_sign: bool = False,
    scale: float | None = None,
    softcap: float | None = None,
    bias: Tensor | None = None,
    where: Tensor | None = None,
    causal: bool = False,
    temperature: Tensor | float | None = None,
    sinks: Tensor | float | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """As `torch.logsumexp`, with the weights `b` and the sign of `numba_softmax.logsumexp`."""
    logits = _logits(input, scale, softcap, bias, where, causal, temperature, sinks)
    if b is not None:
        b = _tensor("b", b, input)
        assert b is not None
        input = input.expand(torch.broadcast_shapes(input.shape, b.shape))
    value, sign = _logsumexp.logsumexp(
        input, _dims(input, dim), _type(input, dtype), keepdim, b, return_sign, *logits
    )
    return (value, sign) if return_sign else value


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    dtype: torch.dtype | None = None,
    softcap: float | None = None,
    temperature: Tensor | float | None = None,
) -> Tensor:
    """As `torch.nn.functional.cross_entropy` for class indices. No probabilities are stored."""
    logits = _logits(input, None, softcap, None, None, False, temperature, None)
    target = _tensor("target", target, input)
    if target.is_floating_point():
        raise TypeError("target must hold class indices; probabilities are not supported")
    dtype = _type(input, dtype, widens_on=("cuda", "cpu"))
    settings = _tensor("weight", weight, input), ignore_index, label_smoothing
    options = softcap, logits.temperature, logits.temperatures
    return _cross_entropy.cross_entropy(input, target, dtype, reduction, *settings, *options)[0]


def _logits(
    x: Tensor,
    scale: float | None,
    softcap: float | None,
    bias: Tensor | None,
    where: Tensor | None,
    causal: bool,
    temperature: Tensor | float | None,
    sinks: Tensor | float | None,
) -> Logits:
    if not isinstance(x, Tensor):
        raise TypeError(f"input must be a tensor; got {type(x).__name__}")
    for name, value in (("scale", scale), ("softcap", softcap)):
        if isinstance(value, Tensor):
            raise TypeError(f"{name} must be a number, which gets no gradient; got a tensor")
    is_tensor = isinstance(temperature, Tensor)
    return Logits(
        scale=scale,
        softcap=softcap,
        bias=_tensor("bias", bias, x),
        where=_tensor("where", where, x),
        causal=causal,
        temperature=None if is_tensor else temperature,
        temperatures=temperature if is_tensor else None,
        sinks=_tensor("sinks", sinks, x),
    )


def _tensor(name: str, value: Tensor | float | None, like: Tensor) -> Tensor | None:
    """Return a tensor or None as it is, and a number as a tensor on `like`'s device."""
    if value is None or isinstance(value, Tensor):
        return value
    if not isinstance(value, (int, float)):
        raise TypeError(f"{name} must be a tensor or a number; got {type(value).__name__}")
    dtype = torch.float64 if isinstance(value, float) else None
    return torch.full((), value, dtype=dtype, device=like.device)


def _dims(x: Tensor, dim: Dim) -> list[int]:
    if dim is None:
        return list(range(x.ndim))
    return list(dim) if isinstance(dim, (tuple, list)) else [dim]  # type: ignore[list-item]


def _type(
    x: Tensor, dtype: torch.dtype | None, widens_on: tuple[str, ...] = ("cuda",)
) -> torch.dtype:
    """Return the result's type. Under autocast it is float32 wherever PyTorch's own would be."""
    if dtype is not None:
        return dtype
    if x.dtype == torch.float64 or not x.is_floating_point():
        return torch.float64
    widened = x.device.type in widens_on and torch.is_autocast_enabled(x.device.type)
    return torch.float32 if widened else x.dtype
