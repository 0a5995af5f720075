"""The losses, log-probabilities, entropy and the divergences."""

from __future__ import annotations

from typing import Literal, TypedDict, Unpack, overload

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from .._api.types import Reduction
from .._losses import steps
from ._autograd import quick
from ._caller import Dim, TensorCaller
from ._dtensors import logits_caller


@quick
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    dim: int = 1,
    z_loss: float = 0.0,
    dtype: torch.dtype | None = None,
    softcap: float | None = None,
    temperature: Tensor | float | None = None,
    where: Tensor | None = None,
    batch_invariant: bool = False,
    group: ProcessGroup | None = None,
    first_class: int | None = None,
) -> Tensor:
    """Return the cross-entropy loss, like `torch.nn.functional.cross_entropy`.

    It stores no probabilities for the backward pass.

    Parameters
    ----------
    input : Tensor or DTensor
        The logits.
    target : Tensor
        Each row's class, as integers in the shape of `input` without `dim`. Or each row's
        probabilities for all the classes, as floats in the shape of `input`.
    weight : Tensor, optional
        One factor for each class. It must not require a gradient.
    ignore_index, reduction, label_smoothing, z_loss, where
        As in `numba_softmax.cross_entropy`.
    dim : int, default 1
        The axis of the classes. The default also serves an `input` that has only one axis.
    dtype : torch.dtype, optional
        The result's type. The input is not copied to convert it.

    Returns
    -------
    Tensor
        The loss. It is a DTensor if `input` is one.

    Other Parameters
    ----------------
    softcap, temperature, batch_invariant
        As in `numba_softmax.softmax`.
    group : ProcessGroup, optional
        For a vocabulary that is split over the ranks of this group. Each rank passes its own range
        of the classes as `input`, and the same `target`, which indexes the whole vocabulary. Every
        rank gets the whole result. :doc:`/docs/torch_distributed` has the rules.
    first_class : int, optional
        The index at which this rank's range starts. The default is the rank's number times its
        count of classes, which is right if all the ranges are equally long.

    Examples
    --------
    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> loss = nt.cross_entropy(x, torch.arange(4), label_smoothing=0.1, z_loss=1e-4)
    >>> loss.backward()
    """
    if dim == 1 and isinstance(input, Tensor) and input.ndim < 2:
        dim = 0
    on = logits_caller(input, dim, dtype, "input", (group, first_class))
    options = on.logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    targets = on.as_targets("target", target)
    return steps.cross_entropy(
        on, options, targets, weight, ignore_index, label_smoothing, z_loss, reduction=reduction
    )


class CrossEntropyLoss(torch.nn.CrossEntropyLoss):  # type: ignore[misc]
    """`torch.nn.CrossEntropyLoss`, computed by `cross_entropy` and with its extra keywords.

    Parameters
    ----------
    weight, size_average, ignore_index, reduce, reduction, label_smoothing
        As in `torch.nn.CrossEntropyLoss`.
    dim, z_loss, dtype, softcap, batch_invariant, group, first_class
        As in `cross_entropy`.
    temperature, where
        As in `cross_entropy`. A tensor moves with the module to another device. `temperature` may
        be a `Parameter`, so that it is learned.

    Examples
    --------
    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> criterion = nt.CrossEntropyLoss(label_smoothing=0.1)
    >>> criterion(x, torch.arange(4)).backward()
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: Reduction = "mean",
        label_smoothing: float = 0.0,
        *,
        dim: int = 1,
        z_loss: float = 0.0,
        dtype: torch.dtype | None = None,
        softcap: float | None = None,
        temperature: Tensor | float | None = None,
        where: Tensor | None = None,
        batch_invariant: bool = False,
        group: ProcessGroup | None = None,
        first_class: int | None = None,
    ) -> None:
        super().__init__(weight, size_average, ignore_index, reduce, reduction, label_smoothing)
        self.dim = dim
        self.z_loss = z_loss
        self.dtype = dtype
        self.softcap = softcap
        self.batch_invariant = batch_invariant
        self.group = group
        self.first_class = first_class
        # Not persistent, so that the state dict stays that of PyTorch's module.
        for name, value in (("temperature", temperature), ("where", where)):
            if isinstance(value, Tensor) and not isinstance(value, torch.nn.Parameter):
                self.register_buffer(name, value, persistent=False)
            else:
                setattr(self, name, value)

    def forward(self, input: Tensor, target: Tensor, *, where: Tensor | None = None) -> Tensor:
        """Return the loss. A `where` that is given here takes the place of the module's own."""
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
            dim=self.dim,
            z_loss=self.z_loss,
            dtype=self.dtype,
            softcap=self.softcap,
            temperature=self.temperature,
            where=self.where if where is None else where,
            batch_invariant=self.batch_invariant,
            group=self.group,
            first_class=self.first_class,
        )


@quick
def entropy(
    x: Tensor,
    dim: Dim = -1,
    *,
    dtype: torch.dtype | None = None,
    softcap: float | None = None,
    temperature: Tensor | float | None = None,
    where: Tensor | None = None,
    batch_invariant: bool = False,
) -> Tensor:
    """Return the entropy of each row's softmax, like `numba_softmax.entropy`.

    Parameters
    ----------
    x : Tensor
        The logits.
    dim : int, sequence of ints or None, default -1
        The axis or axes that a row lies along. None means all of them.
    dtype : torch.dtype, optional
        The result's type. By default, float16 and bfloat16 give float32.

    Returns
    -------
    Tensor
        The entropy in nats, in the shape of `x` without `dim`.

    Other Parameters
    ----------------
    softcap, temperature, where, batch_invariant
        As in `numba_softmax.softmax`.

    Examples
    --------
    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.entropy(x).mean().backward()
    """
    on = TensorCaller(x, dim, dtype)
    options = on.logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    return on.run("entropy", options)[0]


class _LogProbOptions(TypedDict, total=False):
    """The other keywords of `log_prob`, for the overloads that type its result."""

    ignore_index: int
    dtype: torch.dtype | None
    softcap: float | None
    temperature: Tensor | float | None
    where: Tensor | None
    batch_invariant: bool
    group: ProcessGroup | None
    first_class: int | None


@overload
def log_prob(
    x: Tensor,
    indices: Tensor,
    dim: int = -1,
    *,
    return_entropy: Literal[False] = False,
    **options: Unpack[_LogProbOptions],
) -> Tensor: ...
@overload
def log_prob(
    x: Tensor,
    indices: Tensor,
    dim: int = -1,
    *,
    return_entropy: Literal[True],
    **options: Unpack[_LogProbOptions],
) -> tuple[Tensor, Tensor]: ...
@overload
def log_prob(
    x: Tensor,
    indices: Tensor,
    dim: int = -1,
    *,
    return_entropy: bool,
    **options: Unpack[_LogProbOptions],
) -> Tensor | tuple[Tensor, Tensor]: ...
@quick
def log_prob(
    x: Tensor,
    indices: Tensor,
    dim: int = -1,
    *,
    ignore_index: int = -100,
    return_entropy: bool = False,
    dtype: torch.dtype | None = None,
    softcap: float | None = None,
    temperature: Tensor | float | None = None,
    where: Tensor | None = None,
    batch_invariant: bool = False,
    group: ProcessGroup | None = None,
    first_class: int | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Return the log-probability of one element of each row, like `numba_softmax.log_prob`.

    With `return_entropy`, one backward pass over `x` gives the gradient from both results.

    Parameters
    ----------
    x : Tensor or DTensor
        The logits.
    indices : Tensor
        The class to look up in each row, in the shape of `x` without `dim`.
    dim : int, default -1
        The axis of the classes.
    ignore_index, return_entropy
        As in `numba_softmax.log_prob`.
    dtype : torch.dtype, optional
        The result's type. By default, float16 and bfloat16 give float32.

    Returns
    -------
    log_prob : Tensor
        The log-probabilities, in the shape of `indices`.
    entropy : Tensor
        The entropies, in the same shape. They are returned only with `return_entropy`.

    Other Parameters
    ----------------
    softcap, temperature, where, batch_invariant
        As in `numba_softmax.softmax`.
    group, first_class
        As in `cross_entropy`.

    Examples
    --------
    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> log_probs, entropies = nt.log_prob(x, torch.arange(4), return_entropy=True)
    >>> (log_probs + 0.01 * entropies).mean().backward()
    """
    on = logits_caller(x, dim, dtype, "x", (group, first_class))
    options = on.logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    indices = on.as_targets("indices", indices)
    return steps.log_prob(on, options, indices, ignore_index, return_entropy)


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
    """Return `KL(softmax(x) || softmax(y))` for each row, like `numba_softmax.kl_divergence`.

    Parameters
    ----------
    x, y : Tensor
        The two sets of logits, in the same shape. Both have derivatives.
    dim : int, sequence of ints or None, default -1
        The axis or axes that a row lies along. None means all of them.
    dtype : torch.dtype, optional
        The result's type. By default, float16 and bfloat16 give float32.

    Returns
    -------
    Tensor
        The divergence in nats, in the shape of `x` without `dim`.

    Other Parameters
    ----------------
    softcap, temperature, where
        As in `numba_softmax.softmax`. Each applies to both `x` and `y`.

    Examples
    --------
    >>> teacher, student = torch.randn(4, 10), torch.randn(4, 10, requires_grad=True)
    >>> nt.kl_divergence(teacher, student, temperature=2.0).mean().backward()
    """
    on = TensorCaller(x, dim, dtype)
    options = on.logit_options(softcap=softcap, where=where, temperature=temperature)
    return steps.kl_divergence(on, options, y)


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
    """Return the Jensen-Shannon divergence for each row, like `numba_softmax.js_divergence`.

    Parameters
    ----------
    x, y : Tensor
        The two sets of logits, in the same shape. Both have derivatives.
    dim : int, sequence of ints or None, default -1
        The axis or axes that a row lies along. None means all of them.
    beta : float, default 0.5
        The share of the first distribution in the mixture. It must be strictly between 0 and 1.
    dtype : torch.dtype, optional
        The result's type. By default, float16 and bfloat16 give float32.

    Returns
    -------
    Tensor
        The divergence in nats, in the shape of `x` without `dim`.

    Other Parameters
    ----------------
    softcap, temperature, where
        As in `numba_softmax.softmax`. Each applies to both `x` and `y`.

    Examples
    --------
    >>> teacher, student = torch.randn(4, 10), torch.randn(4, 10, requires_grad=True)
    >>> nt.js_divergence(teacher, student, temperature=2.0).mean().backward()
    """
    on = TensorCaller(x, dim, dtype)
    options = on.logit_options(softcap=softcap, where=where, temperature=temperature)
    return steps.js_divergence(on, options, y, beta)
