"""A causal language model's loss, in the form that Transformers' models call."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ._caller import check_tensor
from ._losses import cross_entropy


def causal_lm_loss(
    logits: Tensor,
    labels: Tensor | None,
    vocab_size: int | None = None,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_: object,
) -> Tensor:
    """Return the loss of predicting each next token, for a language model from Transformers.

    It gives the same loss as Transformers' own `ForCausalLMLoss`, but makes no float32 copy of the
    logits and stores no probabilities. To use it, assign it to the model::

        model.loss_function = nt.causal_lm_loss

    It takes effect when the model is called with `labels`. Any keywords other than those below are
    ignored.

    Parameters
    ----------
    logits : Tensor
        The logits, of shape `(..., positions, classes)`.
    labels : Tensor
        The token at each position. The logits of the position before it are to predict it.
    vocab_size : int, optional
        The number of classes. It is only checked against `logits`.
    num_items_in_batch : int or Tensor, optional
        What to divide the summed loss by. The default is the number of tokens that count.
    ignore_index : int, default -100
        A label that does not count.
    shift_labels : Tensor, optional
        The token that each position is to predict. If it is given, `labels` is not used.

    Returns
    -------
    Tensor
        The loss, in float32.

    Notes
    -----
    For a PEFT model, assign to `model.get_base_model().loss_function`. Some settings of `Trainer`
    bypass the model's loss or undo the saving. The manual's page :doc:`/docs/torch` lists them.

    Examples
    --------
    >>> logits, labels = torch.zeros(2, 5, 100), torch.randint(100, (2, 5))
    >>> nt.causal_lm_loss(logits, labels)
    tensor(4.6052)
    """
    check_tensor("logits", logits)
    if vocab_size is not None and logits.shape[-1:] != (vocab_size,):
        raise ValueError(f"vocab_size is {vocab_size}, but logits has shape {tuple(logits.shape)}")
    name = "labels" if shift_labels is None else "shift_labels"
    targets: Tensor = labels if shift_labels is None else shift_labels
    check_tensor(name, targets)
    positions = logits.shape[:-1]
    if targets.numel() != math.prod(positions):
        raise ValueError(
            f"{name} has shape {tuple(targets.shape)}, but logits has shape "
            f"{tuple(logits.shape)}, so it must have shape {tuple(positions)}"
        )
    if targets.is_floating_point():
        raise TypeError(f"{name} must hold integers; it holds {targets.dtype}")
    if shift_labels is None:  # Slicing the logits instead would make their gradient a second copy.
        targets = torch.nn.functional.pad(targets.long(), (0, 1), value=ignore_index)[..., 1:]

    loss = cross_entropy(
        logits,
        targets.reshape(positions).to(logits.device),
        dim=-1,
        ignore_index=ignore_index,
        reduction="mean" if num_items_in_batch is None else "sum",
        dtype=torch.float32,
    )
    if isinstance(num_items_in_batch, Tensor):
        num_items_in_batch = num_items_in_batch.to(loss.device)
    return loss if num_items_in_batch is None else loss / num_items_in_batch
