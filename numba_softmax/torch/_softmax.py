"""softmax, log_softmax and logsumexp."""

import torch
from torch import Tensor

from ._arguments import Dim, logit_options, make_call
from ._autograd import run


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
    options = logit_options(
        scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
    )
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
    batch_invariant: bool = False,
) -> Tensor:
    """As `torch.log_softmax`.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.log_softmax(x, -1)[0, 0].backward()
    """
    options = logit_options(
        scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
    )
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
    batch_invariant: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """As `torch.logsumexp`, with the weights `b` and the sign of `numba_softmax.logsumexp`.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.logsumexp(x, -1).sum().backward()
    """
    options = logit_options(
        scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
    )
    if b is not None:
        options["b"] = b
    if isinstance(input, Tensor) and isinstance(b, Tensor):
        input = input.expand(torch.broadcast_shapes(input.shape, b.shape))
    call, tensors = make_call("logsumexp", input, dim, options, dtype)
    row_outputs = ("sign",) if return_sign else ()
    outputs = run(call._replace(keepdims=bool(keepdim), row_outputs=row_outputs), tensors)
    return (outputs[0], outputs[1]) if return_sign else outputs[0]
