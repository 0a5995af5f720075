"""A model's output layer together with its loss, without ever holding all the logits."""

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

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
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    dtype: torch.dtype | None = None,
    softcap: float | None = None,
    temperature: Tensor | float | None = None,
    batch_invariant: bool = False,
    group: ProcessGroup | None = None,
    first_class: int | None = None,
) -> Tensor:
    """Return `cross_entropy(F.linear(input, linear_weight, linear_bias), target, dim=-1)`.

    `input` is `(..., hidden)` and `linear_weight` is `(classes, hidden)`. They and `linear_bias`
    get first gradients. With a `group`, each rank has the same `input` and its own classes' rows of
    the weight. The result for 16-bit floats is float32 by default. Ignored tokens are skipped.
    The weight and the bias may be those of a module that FSDP2 wraps.

    >>> hidden, head = torch.randn(4, 16), torch.nn.Linear(16, 100)
    >>> nt.linear_cross_entropy(hidden, head.weight, torch.arange(4)).backward()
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
    """Return `log_prob(F.linear(input, linear_weight, linear_bias), indices)`.

    The rest is as in `linear_cross_entropy`.

    >>> hidden, head = torch.randn(4, 16), torch.nn.Linear(16, 100)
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
    """Return `kl_divergence` of two output layers' logits, for each token.

    Each side is a layer as in `linear_cross_entropy`, and gets first gradients if it requires them.
    The two have the same tokens and classes, and may differ in their hidden size and their type.

    >>> teacher = torch.randn(4, 32), torch.randn(100, 32)
    >>> hidden, head = torch.randn(4, 16), torch.nn.Linear(16, 100)
    >>> nt.linear_kl_divergence(*teacher, hidden, head.weight, temperature=2.0).mean().backward()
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
    """Return `js_divergence` of two output layers' logits. See `linear_kl_divergence`.

    >>> teacher = torch.randn(4, 32), torch.randn(100, 32)
    >>> hidden, head = torch.randn(4, 16), torch.nn.Linear(16, 100)
    >>> nt.linear_js_divergence(*teacher, hidden, head.weight, temperature=2.0).mean().backward()
    """

    def compute(x: LayerArguments, y: LayerArguments) -> Tensor:
        on = two_layer_caller(x, y, dtype)
        options = on.logit_options(softcap=softcap, temperature=temperature)
        return on.run("js_divergence", options | steps.mixture_options(beta))[0]

    return with_whole_layers(compute, (x_input, x_weight, x_bias), (y_input, y_weight, y_bias))
