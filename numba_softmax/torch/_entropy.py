"""A row's entropy, and the log-probability of one of its elements."""

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from .._problem import functions
from ._autograd import quick
from ._caller import Dim, TensorCaller
from ._dtensors import logits_caller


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
    """As `numba_softmax.entropy`.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.entropy(x).mean().backward()
    """
    on = TensorCaller(x, dim, dtype)
    options = on.logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    return on.run("entropy", options)[0]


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
    """As `numba_softmax.log_prob`. One pass gives the gradient from both results.

    `group` and `first_class` are those of `cross_entropy`.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> log_probs, entropy = nt.log_prob(x, torch.arange(4), return_entropy=True)
    """
    on = logits_caller(x, dim, dtype, "x", (group, first_class))
    options = on.logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    indices = on.as_targets("indices", indices)
    return functions.log_prob(on, options, indices, ignore_index, return_entropy)
