"""From logits to a token, or to the few most likely."""

from __future__ import annotations

from typing import Literal, TypedDict, Unpack, overload

import torch
from torch import Tensor

from .._selection import steps
from ._autograd import is_transformed, quick
from ._caller import TensorCaller


class _SampleOptions(TypedDict, total=False):
    """The other keywords of `sample`, for the overloads that type its result."""

    temperature: Tensor | float | None
    top_k: Tensor | int | None
    top_p: Tensor | float | None
    min_p: Tensor | float | None
    softcap: float | None
    bias: Tensor | None
    where: Tensor | None
    batch_invariant: bool
    dtype: torch.dtype | None


@overload
def sample(
    x: Tensor,
    uniform: Tensor | float,
    dim: int = -1,
    *,
    return_log_prob: Literal[False] = False,
    **options: Unpack[_SampleOptions],
) -> Tensor: ...
@overload
def sample(
    x: Tensor,
    uniform: Tensor | float,
    dim: int = -1,
    *,
    return_log_prob: Literal[True],
    **options: Unpack[_SampleOptions],
) -> tuple[Tensor, Tensor]: ...
@overload
def sample(
    x: Tensor,
    uniform: Tensor | float,
    dim: int = -1,
    *,
    return_log_prob: bool,
    **options: Unpack[_SampleOptions],
) -> Tensor | tuple[Tensor, Tensor]: ...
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
    """Draw one index from each row's softmax, like `numba_softmax.sample`. It has no derivatives.

    Parameters
    ----------
    x : Tensor
        The logits.
    uniform : Tensor or float
        One random number in `[0, 1)` for each row, such as `torch.rand` gives.
    dim : int, default -1
        The axis of the classes.
    temperature, top_k, top_p, min_p, return_log_prob, dtype
        As in `numba_softmax.sample`.

    Returns
    -------
    indices : Tensor
        The int64 indices, in the shape of `x` without `dim`.
    log_prob : Tensor
        Their log-probabilities. They are returned only with `return_log_prob`.

    Other Parameters
    ----------------
    softcap, bias, where, batch_invariant
        As in `numba_softmax.softmax`.

    Examples
    --------
    >>> logits = torch.randn(4, 1000)
    >>> tokens = nt.sample(logits, torch.rand(4), temperature=0.8, top_k=50, top_p=0.9)
    >>> tokens.shape
    torch.Size([4])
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
    """Return each row's `k` largest probabilities and indices, like `numba_softmax.softmax_top_k`.

    Parameters
    ----------
    x : Tensor
        The logits.
    dim : int, default -1
        The axis of the classes.
    k, renormalize, log
        As in `numba_softmax.softmax_top_k`.
    dtype : torch.dtype, optional
        The result's type. The input is not copied to convert it.

    Returns
    -------
    values : Tensor
        The probabilities, largest first. Their derivatives treat the choice of indices as fixed.
    indices : Tensor
        Their int64 indices. The backward pass needs them, so do not change them in place.

    Other Parameters
    ----------------
    scale, softcap, bias, where, causal, temperature, sinks
        As in `numba_softmax.softmax`.

    Examples
    --------
    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> weights, experts = nt.softmax_top_k(x, 2, renormalize=True)
    >>> weights[:, 0].sum().backward()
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
