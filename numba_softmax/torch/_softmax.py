"""softmax, log_softmax and logsumexp."""

from __future__ import annotations

from typing import Literal, TypedDict, Unpack, overload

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
    """Return the softmax along `dim`, like `torch.softmax`, with this package's options.

    It has no filters. For those, call `numba_softmax.softmax` on the tensors.

    Parameters
    ----------
    input : Tensor
        The logits.
    dim : int, sequence of ints or None
        The axis or axes that a row lies along. None means all of them.
    dtype : torch.dtype, optional
        The result's type. The input is not copied to convert it.

    Returns
    -------
    Tensor
        The probabilities. The backward pass needs them, so do not change them in place.

    Other Parameters
    ----------------
    scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
        As in `numba_softmax.softmax`.

    Examples
    --------
    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> y = nt.softmax(x, -1, temperature=0.7)
    >>> y[0, 0].backward()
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
    """Return the log-softmax along `dim`, like `torch.log_softmax`, with this package's options.

    It has no filters. For those, call `numba_softmax.log_softmax` on the tensors.

    Parameters
    ----------
    input : Tensor
        The logits.
    dim : int, sequence of ints or None
        The axis or axes that a row lies along. None means all of them.
    dtype : torch.dtype, optional
        The result's type. The input is not copied to convert it.

    Returns
    -------
    Tensor
        The log-probabilities. The backward pass needs them, so do not change them in place.

    Other Parameters
    ----------------
    scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
        As in `numba_softmax.softmax`.

    Examples
    --------
    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> y = nt.log_softmax(x, -1, temperature=0.7)
    >>> y[0, 0].backward()
    """
    on = TensorCaller(input, dim, dtype, "input")
    options = on.logit_options(
        scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
    )
    return on.run("log_softmax", options)[0]


class _LogSumExpOptions(TypedDict, total=False):
    """The other keywords of `logsumexp`, for the overloads that type its result."""

    dtype: torch.dtype | None
    b: Tensor | float | None
    scale: float | None
    softcap: float | None
    bias: Tensor | None
    where: Tensor | None
    causal: bool
    temperature: Tensor | float | None
    sinks: Tensor | float | None
    batch_invariant: bool


@overload
def logsumexp(
    input: Tensor,
    dim: Dim,
    keepdim: bool = False,
    *,
    return_sign: Literal[False] = False,
    **options: Unpack[_LogSumExpOptions],
) -> Tensor: ...
@overload
def logsumexp(
    input: Tensor,
    dim: Dim,
    keepdim: bool = False,
    *,
    return_sign: Literal[True],
    **options: Unpack[_LogSumExpOptions],
) -> tuple[Tensor, Tensor]: ...
@overload
def logsumexp(
    input: Tensor,
    dim: Dim,
    keepdim: bool = False,
    *,
    return_sign: bool,
    **options: Unpack[_LogSumExpOptions],
) -> Tensor | tuple[Tensor, Tensor]: ...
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
    """Return `log(sum(exp(input)))` along `dim`, like `torch.logsumexp`, with weights and options.

    Parameters
    ----------
    input : Tensor
        The logits.
    dim : int, sequence of ints or None
        The axis or axes that a row lies along. None means all of them.
    keepdim : bool, default False
        Keeps the reduced axes in the result, with length 1.
    dtype : torch.dtype, optional
        The result's type. The input is not copied to convert it.
    b, return_sign
        As in `numba_softmax.logsumexp`.

    Returns
    -------
    result : Tensor
        One number for each row.
    sign : Tensor
        The sign of each sum, only with `return_sign`. The backward pass needs it, so do not change
        it in place.

    Other Parameters
    ----------------
    scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
        As in `numba_softmax.softmax`.

    Examples
    --------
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
