"""The functions for PyTorch, with derivatives, autocast, `torch.func` and `torch.compile`.

They compute where the tensor lives. Keyword options are those of `numba_softmax.softmax`. The
input, `bias`, `sinks`, `temperature` and `b` get gradients; any other operand that requires one is
a TypeError.
"""

import torch
from torch import Tensor

from .._problem.option_values import check_reduction
from ._arguments import Dim, check_input, logit_options, make_call
from ._autograd import run
from ._override import disable, enable

__all__ = ["cross_entropy", "disable", "enable", "log_softmax", "logsumexp", "softmax"]


def softmax(
    input: Tensor,
    dim: Dim,
    dtype: torch.dtype | None = None,
    *,
    scale: float | None = None,
    softcap: float | None = None,
    bias: Tensor | None = None,
    where: Tensor | None = None,
    causal: bool = False,
    temperature: Tensor | float | None = None,
    sinks: Tensor | float | None = None,
) -> Tensor:
    """As `torch.softmax`. With no options, the backward pass keeps only the result."""
    options = logit_options(scale, softcap, bias, where, causal, temperature, sinks)
    return run(*make_call("softmax", input, dim, options, dtype))[0]


def log_softmax(
    input: Tensor,
    dim: Dim,
    dtype: torch.dtype | None = None,
    *,
    scale: float | None = None,
    softcap: float | None = None,
    bias: Tensor | None = None,
    where: Tensor | None = None,
    causal: bool = False,
    temperature: Tensor | float | None = None,
    sinks: Tensor | float | None = None,
) -> Tensor:
    """As `torch.log_softmax`."""
    options = logit_options(scale, softcap, bias, where, causal, temperature, sinks)
    return run(*make_call("log_softmax", input, dim, options, dtype))[0]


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
    options = logit_options(scale, softcap, bias, where, causal, temperature, sinks)
    if b is not None:
        options["b"] = b
    if isinstance(input, Tensor) and isinstance(b, Tensor):
        input = input.expand(torch.broadcast_shapes(input.shape, b.shape))
    call, tensors = make_call("logsumexp", input, dim, options, dtype)
    row_outputs = ("sign",) if return_sign else ()
    outputs = run(call._replace(keepdims=bool(keepdim), row_outputs=row_outputs), tensors)
    return (outputs[0], outputs[1]) if return_sign else outputs[0]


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
    check_reduction(reduction)
    check_input(input)
    if isinstance(target, int):
        target = torch.full((), target, device=input.device)
    if not isinstance(target, Tensor):
        raise TypeError(f"target must be a tensor or a number; got {type(target).__name__}")
    if target.is_floating_point():
        raise TypeError("target must hold class indices; probabilities are not supported")
    options = logit_options(softcap=softcap, temperature=temperature)
    options["targets"] = target
    options["ignore_index"] = ignore_index
    if weight is not None:
        options["weight"] = weight
    if label_smoothing != 0:
        options["label_smoothing"] = label_smoothing
    classes = 1 if input.ndim > 1 else 0
    return run(*make_call("cross_entropy", input, classes, options, dtype, reduction))[0]
