"""The Kullback-Leibler and Jensen-Shannon divergences between two softmaxes."""

import torch
from torch import Tensor

from .._problem import functions
from ._autograd import quick
from ._caller import Dim, TensorCaller


@quick
def kl_divergence(
    x: Tensor,
    y: Tensor,
    dim: Dim = -1,
    *,
    dtype: torch.dtype | None = None,
    softcap: float | None = None,
    temperature: Tensor | float | None = None,
    where: Tensor | None = None,
) -> Tensor:
    """As `numba_softmax.kl_divergence`: `KL(softmax(x) || softmax(y))`, for each row.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.kl_divergence(torch.randn(4, 10), x).mean().backward()
    """
    on = TensorCaller(x, dim, dtype)
    options = on.logit_options(softcap=softcap, where=where, temperature=temperature)
    return functions.kl_divergence(on, options, y)


@quick
def js_divergence(
    x: Tensor,
    y: Tensor,
    dim: Dim = -1,
    *,
    beta: float = 0.5,
    dtype: torch.dtype | None = None,
    softcap: float | None = None,
    temperature: Tensor | float | None = None,
    where: Tensor | None = None,
) -> Tensor:
    """As `numba_softmax.js_divergence`.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.js_divergence(torch.randn(4, 10), x).mean().backward()
    """
    on = TensorCaller(x, dim, dtype)
    options = on.logit_options(softcap=softcap, where=where, temperature=temperature)
    return functions.js_divergence(on, options, y, beta)
