"""Softmax within groups of different sizes."""

from __future__ import annotations

import torch
from torch import Tensor

from .._problem.functions import Groups
from .._ragged import steps
from ._autograd import quick
from ._caller import TensorCaller


@quick
def segment_softmax(
    x: Tensor,
    offsets: Tensor | Groups,
    dim: int = 0,
    *,
    dtype: torch.dtype | None = None,
    temperature: Tensor | float | None = None,
    where: Tensor | None = None,
) -> Tensor:
    """Return the softmax of each group, like `numba_softmax.segment_softmax`.

    Parameters
    ----------
    x : Tensor
        The logits.
    offsets : Tensor, or the result of `numba_softmax.groups_of`
        Where each group starts, followed by the length of `dim`.
    dim : int, default 0
        The axis that is divided into groups.
    dtype, temperature, where
        As in `numba_softmax.segment_softmax`.

    Returns
    -------
    Tensor
        The probabilities. The backward pass needs them, so do not change them in place.

    Examples
    --------
    >>> x = torch.randn(5, requires_grad=True)
    >>> y = nt.segment_softmax(x, torch.tensor([0, 2, 5]))
    >>> y[0].backward()
    """
    on = TensorCaller(x, dim, dtype)
    return steps.in_segments(
        on, "softmax", on.logit_options(where=where, temperature=temperature), offsets
    )


@quick
def segment_log_softmax(
    x: Tensor,
    offsets: Tensor | Groups,
    dim: int = 0,
    *,
    dtype: torch.dtype | None = None,
    temperature: Tensor | float | None = None,
    where: Tensor | None = None,
) -> Tensor:
    """Return the log-softmax of each group, like `numba_softmax.segment_log_softmax`.

    Parameters
    ----------
    x : Tensor
        The logits.
    offsets : Tensor, or the result of `numba_softmax.groups_of`
        Where each group starts, followed by the length of `dim`.
    dim : int, default 0
        The axis that is divided into groups.
    dtype, temperature, where
        As in `numba_softmax.segment_log_softmax`.

    Returns
    -------
    Tensor
        The log-probabilities. The backward pass needs them, so do not change them in place.

    Examples
    --------
    >>> x = torch.randn(5, requires_grad=True)
    >>> y = nt.segment_log_softmax(x, torch.tensor([0, 2, 5]))
    >>> y[0].backward()
    """
    on = TensorCaller(x, dim, dtype)
    return steps.in_segments(
        on, "log_softmax", on.logit_options(where=where, temperature=temperature), offsets
    )


@quick
def segment_logsumexp(
    x: Tensor,
    offsets: Tensor | Groups,
    dim: int = 0,
    *,
    dtype: torch.dtype | None = None,
    temperature: Tensor | float | None = None,
    where: Tensor | None = None,
) -> Tensor:
    """Return the logsumexp of each group, like `numba_softmax.segment_logsumexp`.

    Parameters
    ----------
    x : Tensor
        The logits.
    offsets : Tensor, or the result of `numba_softmax.groups_of`
        Where each group starts, followed by the length of `dim`.
    dim : int, default 0
        The axis that is divided into groups.
    dtype, temperature, where
        As in `numba_softmax.segment_logsumexp`.

    Returns
    -------
    Tensor
        One number for each group, along `dim`.

    Examples
    --------
    >>> x = torch.randn(5, requires_grad=True)
    >>> y = nt.segment_logsumexp(x, torch.tensor([0, 2, 5]))
    >>> y[0].backward()
    """
    on = TensorCaller(x, dim, dtype)
    return steps.in_segments(
        on, "logsumexp", on.logit_options(where=where, temperature=temperature), offsets
    )
