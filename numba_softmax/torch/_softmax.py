"""softmax, log_softmax and logsumexp."""

import torch
from torch import Tensor

from .._problem import functions
from ._autograd import quick
from ._caller import Dim, TensorCaller


@quick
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
    batch_invariant: bool = False,
) -> Tensor:
    """As `torch.softmax`. With no options, the backward pass keeps only the result.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.softmax(x, -1, temperature=0.7)[0, 0].backward()
    """
    on = TensorCaller(input, dim, dtype, "input")
    options = on.logit_options(
        scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
    )
    return on.run("softmax", options)[0]


@quick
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
    batch_invariant: bool = False,
) -> Tensor:
    """As `torch.log_softmax`.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.log_softmax(x, -1)[0, 0].backward()
    """
    on = TensorCaller(input, dim, dtype, "input")
    options = on.logit_options(
        scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
    )
    return on.run("log_softmax", options)[0]


@quick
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
    batch_invariant: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """As `torch.logsumexp`, with the weights `b` and the sign of `numba_softmax.logsumexp`.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.logsumexp(x, -1).sum().backward()
    """
    if isinstance(input, Tensor) and isinstance(b, Tensor) and b.shape != input.shape:
        input = input.expand(torch.broadcast_shapes(input.shape, b.shape))
    on = TensorCaller(input, dim, dtype, "input")
    options = on.logit_options(
        scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
    )
    return functions.logsumexp(on, options, b, keepdim, return_sign)
