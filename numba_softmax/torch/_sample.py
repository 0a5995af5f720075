"""From logits to a token, or to the few most likely."""

import torch
from torch import Tensor

from .._selection import steps
from ._autograd import is_transformed, quick
from ._caller import TensorCaller


@quick
def sample(
    x: Tensor,
    uniform: Tensor | float,
    dim: int = -1,
    *,
    temperature: Tensor | float | None = None,
    top_k: Tensor | int | None = None,
    top_p: Tensor | float | None = None,
    min_p: Tensor | float | None = None,
    softcap: float | None = None,
    bias: Tensor | None = None,
    where: Tensor | None = None,
    return_log_prob: bool = False,
    batch_invariant: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """As `numba_softmax.sample`. Neither result has derivatives.

    >>> logits = torch.randn(4, 1000)
    >>> tokens = nt.sample(logits, torch.rand(4), temperature=0.8, top_k=50, top_p=0.9)
    """
    on = TensorCaller(x, dim, dtype)
    options = on.logit_options(
        softcap=softcap, bias=bias, where=where, batch_invariant=batch_invariant
    )
    filters = on.options(top_k=top_k, top_p=top_p, min_p=min_p)
    return steps.sample(on, options, filters, uniform, temperature, return_log_prob)


@quick
def softmax_top_k(
    x: Tensor,
    k: int,
    dim: int = -1,
    *,
    renormalize: bool = False,
    log: bool = False,
    dtype: torch.dtype | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    bias: Tensor | None = None,
    where: Tensor | None = None,
    causal: bool = False,
    temperature: Tensor | float | None = None,
    sinks: Tensor | float | None = None,
) -> tuple[Tensor, Tensor]:
    """As `numba_softmax.softmax_top_k`. The values have derivatives, for fixed indices.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> weights, experts = nt.softmax_top_k(x, 2, renormalize=True)
    """
    on = TensorCaller(x, dim, dtype)
    options = on.logit_options(scale, softcap, bias, where, causal, temperature, sinks)
    values, indices = steps.softmax_top_k(on, options, k, renormalize, log)
    return _apart_from_autograd(values) if renormalize else values, indices


def _apart_from_autograd(values: Tensor) -> Tensor:
    """Copy values that the backward pass keeps, so that a router may scale its own in place."""
    # Under `vmap` or in an exported program, values that require no gradient may get one later.
    if not (values.requires_grad or is_transformed() or torch.compiler.is_exporting()):
        return values
    # Inductor would remove a clone, and return the very tensor that it keeps.
    return values.neg().neg() if torch.compiler.is_compiling() else values.clone()
