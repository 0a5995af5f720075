"""A model's output layer together with its loss, without ever holding all the logits."""

from __future__ import annotations

from typing import Literal, TypedDict, Unpack, overload

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from .._api.types import Reduction
from .._losses import steps
from .._options.ranges import flag
from ._dtensors import layer_caller, two_layer_caller
from ._fsdp import with_whole_layers
from ._linear_caller import LayerArguments


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    dtype: torch.dtype | None = None,
    softcap: float | None = None,
    temperature: Tensor | float | None = None,
    batch_invariant: bool = False,
    group: ProcessGroup | None = None,
    first_class: int | None = None,
) -> Tensor:
    """Return the cross-entropy loss of a model's output layer, without holding all its logits.

    The result is that of `cross_entropy(F.linear(input, linear_weight, linear_bias), target,
    dim=-1)`. But the logits are computed for one chunk of tokens at a time, so the memory does not
    grow with tokens times classes.

    Parameters
    ----------
    input : Tensor or DTensor
        The hidden states, of shape `(..., hidden)`.
    linear_weight : Tensor
        The output layer's weight, of shape `(classes, hidden)`. Under FSDP2, pass the layer's
        parameter itself, and not a cast or a slice of it.
    target : Tensor
        Each token's class, in the shape of `input` without its last axis.
    linear_bias : Tensor, optional
        The output layer's bias, of shape `(classes,)`.
    weight, ignore_index, reduction, label_smoothing, z_loss
        As in `cross_entropy`.
    dtype : torch.dtype, optional
        The type of the logits and the result. By default, float16 and bfloat16 give float32.

    Returns
    -------
    Tensor
        The loss.

    Other Parameters
    ----------------
    softcap, temperature
        As in `numba_softmax.softmax`.
    batch_invariant
        As in `numba_softmax.softmax`. It covers this package's kernels, but not PyTorch's matrix
        products.
    group, first_class
        As in `cross_entropy`. Every rank passes the same `input`, and its own classes' rows of
        `linear_weight`.

    Notes
    -----
    `input`, `linear_weight` and `linear_bias` have first derivatives in reverse mode. Any other
    derivative raises an error.

    A summed or averaged loss usually computes its gradients during the forward pass, and holds them
    until the backward pass. So if you want only the value, call it under `torch.no_grad()`.

    Ignored tokens are skipped, and their hidden states may be NaN. Counting them waits for the GPU.
    The manual's page :doc:`/docs/torch` has the details.

    Examples
    --------
    >>> hidden, head = torch.randn(4, 16), torch.nn.Linear(16, 100, bias=False)
    >>> loss = nt.linear_cross_entropy(hidden, head.weight, torch.arange(4))
    >>> loss.backward()
    """

    def compute(layer: LayerArguments) -> Tensor:
        on = layer_caller(*layer, dtype, group, first_class)
        options = on.logit_options(
            softcap=softcap, temperature=temperature, batch_invariant=batch_invariant
        )
        targets = on.as_targets("target", target)
        return steps.cross_entropy(
            on, options, targets, weight, ignore_index, label_smoothing, z_loss, reduction=reduction
        )

    return with_whole_layers(compute, (input, linear_weight, linear_bias))


class _LinearLogProbOptions(TypedDict, total=False):
    """The other keywords of `linear_log_prob`, for the overloads that type its result."""

    linear_bias: Tensor | None
    ignore_index: int
    dtype: torch.dtype | None
    softcap: float | None
    temperature: Tensor | float | None
    batch_invariant: bool
    group: ProcessGroup | None
    first_class: int | None


@overload
def linear_log_prob(
    input: Tensor,
    linear_weight: Tensor,
    indices: Tensor,
    *,
    return_entropy: Literal[False] = False,
    **options: Unpack[_LinearLogProbOptions],
) -> Tensor: ...
@overload
def linear_log_prob(
    input: Tensor,
    linear_weight: Tensor,
    indices: Tensor,
    *,
    return_entropy: Literal[True],
    **options: Unpack[_LinearLogProbOptions],
) -> tuple[Tensor, Tensor]: ...
@overload
def linear_log_prob(
    input: Tensor,
    linear_weight: Tensor,
    indices: Tensor,
    *,
    return_entropy: bool,
    **options: Unpack[_LinearLogProbOptions],
) -> Tensor | tuple[Tensor, Tensor]: ...
def linear_log_prob(
    input: Tensor,
    linear_weight: Tensor,
    indices: Tensor,
    *,
    linear_bias: Tensor | None = None,
    ignore_index: int = -100,
    return_entropy: bool = False,
    dtype: torch.dtype | None = None,
    softcap: float | None = None,
    temperature: Tensor | float | None = None,
    batch_invariant: bool = False,
    group: ProcessGroup | None = None,
    first_class: int | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Return each token's log-probability under an output layer, without holding all its logits.

    The result is that of `log_prob(F.linear(input, linear_weight, linear_bias), indices)`. It is
    computed a chunk at a time, as in `linear_cross_entropy`, and has the same derivatives. The
    backward pass computes the logits again.

    Parameters
    ----------
    input, linear_weight, linear_bias, dtype
        As in `linear_cross_entropy`.
    indices : Tensor
        The class to look up for each token, in the shape of `input` without its last axis.
    ignore_index, return_entropy
        As in `numba_softmax.log_prob`.

    Returns
    -------
    log_prob : Tensor
        The log-probabilities, in the shape of `indices`.
    entropy : Tensor
        The entropies, in the same shape. They are returned only with `return_entropy`.

    Other Parameters
    ----------------
    softcap, temperature, batch_invariant, group, first_class
        As in `linear_cross_entropy`.

    Examples
    --------
    >>> hidden, head = torch.randn(4, 16), torch.nn.Linear(16, 100, bias=False)
    >>> nt.linear_log_prob(hidden, head.weight, torch.arange(4)).sum().backward()
    """

    def compute(layer: LayerArguments) -> Tensor | tuple[Tensor, Tensor]:
        on = layer_caller(*layer, dtype, group, first_class)
        options = on.logit_options(
            softcap=softcap, temperature=temperature, batch_invariant=batch_invariant
        )
        options |= steps.target_options(
            on, "indices", on.as_targets("indices", indices), ignore_index
        )
        if flag("return_entropy", return_entropy):
            return tuple(on.run("log_prob", options, row_outputs=("entropy",)))
        return on.run("log_prob", options)[0]

    return with_whole_layers(compute, (input, linear_weight, linear_bias))


def linear_kl_divergence(
    x_input: Tensor,
    x_weight: Tensor,
    y_input: Tensor,
    y_weight: Tensor,
    *,
    x_bias: Tensor | None = None,
    y_bias: Tensor | None = None,
    dtype: torch.dtype | None = None,
    softcap: float | None = None,
    temperature: Tensor | float | None = None,
) -> Tensor:
    """Return the `kl_divergence` between two output layers, without holding all their logits.

    This is the loss of distillation. The two layers have the same tokens and classes, but may
    differ in hidden size and in type. Each has the derivatives of `linear_cross_entropy`.

    Parameters
    ----------
    x_input, x_weight, x_bias : Tensor
        The hidden states, the weight and the optional bias of the first layer, usually the teacher.
        Their shapes are `(..., hidden)`, `(classes, hidden)` and `(classes,)`.
    y_input, y_weight, y_bias : Tensor
        The same for the second layer, usually the student.
    dtype
        As in `linear_cross_entropy`.
    softcap, temperature
        As in `numba_softmax.softmax`. Each applies to both layers.

    Returns
    -------
    Tensor
        The divergence in nats, for each token.

    Notes
    -----
    The gradients are usually computed during the forward pass, on the assumption that every token
    will get the same upstream gradient, as it does from a mean. The backward pass checks that,
    which waits for the GPU. If it is not so, the logits are computed again. So it is faster to drop
    the padding before the call than to mask the result.

    Examples
    --------
    >>> teacher = torch.randn(4, 32), torch.randn(100, 32)  # Its hidden states and its weight.
    >>> hidden, head = torch.randn(4, 16), torch.nn.Linear(16, 100, bias=False)
    >>> losses = nt.linear_kl_divergence(*teacher, hidden, head.weight, temperature=2.0)
    >>> losses.mean().backward()
    """

    def compute(x: LayerArguments, y: LayerArguments) -> Tensor:
        on = two_layer_caller(x, y, dtype)
        options = on.logit_options(softcap=softcap, temperature=temperature)
        return on.run("kl_divergence", options)[0]

    return with_whole_layers(compute, (x_input, x_weight, x_bias), (y_input, y_weight, y_bias))


def linear_js_divergence(
    x_input: Tensor,
    x_weight: Tensor,
    y_input: Tensor,
    y_weight: Tensor,
    *,
    x_bias: Tensor | None = None,
    y_bias: Tensor | None = None,
    beta: float = 0.5,
    dtype: torch.dtype | None = None,
    softcap: float | None = None,
    temperature: Tensor | float | None = None,
) -> Tensor:
    """Return the `js_divergence` between two output layers, without holding all their logits.

    The notes of `linear_kl_divergence` apply here too.

    Parameters
    ----------
    x_input, x_weight, x_bias, y_input, y_weight, y_bias, dtype, softcap, temperature
        As in `linear_kl_divergence`.
    beta : float, default 0.5
        The share of the first distribution in the mixture. It must be strictly between 0 and 1.

    Returns
    -------
    Tensor
        The divergence in nats, for each token.

    Examples
    --------
    >>> teacher = torch.randn(4, 32), torch.randn(100, 32)  # Its hidden states and its weight.
    >>> hidden, head = torch.randn(4, 16), torch.nn.Linear(16, 100, bias=False)
    >>> losses = nt.linear_js_divergence(*teacher, hidden, head.weight, temperature=2.0)
    >>> losses.mean().backward()
    """

    def compute(x: LayerArguments, y: LayerArguments) -> Tensor:
        on = two_layer_caller(x, y, dtype)
        options = on.logit_options(softcap=softcap, temperature=temperature)
        return on.run("js_divergence", options | steps.mixture_options(beta))[0]

    return with_whole_layers(compute, (x_input, x_weight, x_bias), (y_input, y_weight, y_bias))
