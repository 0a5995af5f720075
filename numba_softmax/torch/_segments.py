"""Softmax within groups of different sizes."""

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
    """As `numba_softmax.segment_softmax`.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.segment_softmax(x, torch.tensor([0, 1, 4]))[1, 0].backward()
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
    """As `numba_softmax.segment_log_softmax`.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.segment_log_softmax(x, torch.tensor([0, 1, 4]))[1, 0].backward()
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
    """As `numba_softmax.segment_logsumexp`.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.segment_logsumexp(x, torch.tensor([0, 1, 4]))[1, 0].backward()
    """
    on = TensorCaller(x, dim, dtype)
    return steps.in_segments(
        on, "logsumexp", on.logit_options(where=where, temperature=temperature), offsets
    )
