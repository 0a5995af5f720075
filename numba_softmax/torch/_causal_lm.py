"""A causal language model's loss, in the form that Transformers' models call."""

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
    """Return the float32 loss of predicting each next token, as Transformers' `ForCausalLMLoss`.

    It makes no float32 copy of the logits, and stores no probabilities::

        model.loss_function = nt.causal_lm_loss

    Set it on the Transformers model itself: on a PEFT model, that is `model.get_base_model()`. A
    `Trainer` with `label_smoothing_factor` or `compute_loss_func` calls no model's loss, and one
    with `bf16` or `fp16` makes a float32 copy of the logits that the model returns.

    Args:
        logits: `(..., positions, classes)`.
        labels: Each position's own token, which the position before it is to predict.
        vocab_size: The number of classes, which is only checked.
        num_items_in_batch: What to divide the sum by. By default the number of counted tokens.
        ignore_index: A label that is not counted.
        shift_labels: The token that each position is to predict. It takes the place of `labels`.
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
