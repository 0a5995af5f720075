"""Softmax within groups of different sizes."""

import torch
from torch import Tensor

from .._problem.option_values import check_one_axis
from ._arguments import check_tensor, logit_options, make_call
from ._autograd import run


def segment_softmax(
    x: Tensor,
    offsets: Tensor,
    dim: int = 0,
    *,
    dtype: torch.dtype | None = None,
    temperature: Tensor | float | None = None,
) -> Tensor:
    """As `numba_softmax.segment_softmax`. `x` gets a first gradient.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.segment_softmax(x, torch.tensor([0, 1, 4]))[1, 0].backward()
    """
    return _in_groups("softmax", x, offsets, dim, dtype, temperature)


def segment_log_softmax(
    x: Tensor,
    offsets: Tensor,
    dim: int = 0,
    *,
    dtype: torch.dtype | None = None,
    temperature: Tensor | float | None = None,
) -> Tensor:
    """As `numba_softmax.segment_log_softmax`.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.segment_log_softmax(x, torch.tensor([0, 1, 4]))[1, 0].backward()
    """
    return _in_groups("log_softmax", x, offsets, dim, dtype, temperature)


def segment_logsumexp(
    x: Tensor,
    offsets: Tensor,
    dim: int = 0,
    *,
    dtype: torch.dtype | None = None,
    temperature: Tensor | float | None = None,
) -> Tensor:
    """As `numba_softmax.segment_logsumexp`.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.segment_logsumexp(x, torch.tensor([0, 1, 4]))[1, 0].backward()
    """
    return _in_groups("logsumexp", x, offsets, dim, dtype, temperature)


def _in_groups(
    name: str,
    x: Tensor,
    offsets: Tensor,
    dim: int,
    dtype: torch.dtype | None,
    temperature: Tensor | float | None,
) -> Tensor:
    check_tensor("x", x)
    check_tensor("offsets", offsets)
    check_one_axis(dim, "dim")
    options = logit_options(temperature=temperature) | {"offsets": offsets}
    call, tensors = make_call(name, x, dim, options, dtype)
    return run(call._replace(keepdims=True), tensors)[0]
