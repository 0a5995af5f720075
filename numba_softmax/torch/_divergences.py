"""The Kullback-Leibler and Jensen-Shannon divergences between two softmaxes."""

import torch
from torch import Tensor

from .._operations.divergences import NORMALISERS
from .._problem.option_values import mixture_options
from ._arguments import Dim, check_tensor, logit_options, make_call
from ._autograd import run


def kl_divergence(
    x: Tensor,
    y: Tensor,
    dim: Dim = -1,
    *,
    dtype: torch.dtype | None = None,
    temperature: Tensor | float | None = None,
    where: Tensor | None = None,
) -> Tensor:
    """As `numba_softmax.kl_divergence`: `KL(softmax(x) || softmax(y))`, for each row.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.kl_divergence(torch.randn(4, 10), x).mean().backward()
    """
    check_tensor("x", x)
    check_tensor("y", y)
    options = logit_options(where=where, temperature=temperature) | {"y": y}
    return run(*make_call("kl_divergence", x, dim, options, dtype))[0]


def js_divergence(
    x: Tensor,
    y: Tensor,
    dim: Dim = -1,
    *,
    beta: float = 0.5,
    dtype: torch.dtype | None = None,
    temperature: Tensor | float | None = None,
    where: Tensor | None = None,
) -> Tensor:
    """As `numba_softmax.js_divergence`.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.js_divergence(torch.randn(4, 10), x).mean().backward()
    """
    check_tensor("x", x)
    check_tensor("y", y)
    shares = mixture_options(beta)
    options = logit_options(where=where, temperature=temperature) | {"y": y}
    first_dtype = dtype if dtype == torch.float64 else None  # Both steps must work in one type.
    first, tensors = make_call("kl_divergence", x, dim, options, first_dtype)
    first = first._replace(keepdims=True, row_outputs=NORMALISERS)
    # The second step's derivatives are those of the whole divergence, so this one needs none.
    normalisers = run(first, [tensor.detach() for tensor in tensors])[1 : 1 + len(NORMALISERS)]
    options |= shares | dict(zip(NORMALISERS, normalisers, strict=True))
    return run(*make_call("js_divergence", x, dim, options, dtype))[0]
