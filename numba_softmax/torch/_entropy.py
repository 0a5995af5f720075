"""A row's entropy, and the log-probability of one of its elements."""

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from .._problem.option_values import check_one_axis
from ._arguments import Dim, check_tensor, is_set, logit_options, make_call, target_tensor
from ._autograd import run
from ._ranks import in_own_classes, name_of_group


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
    check_tensor("x", x)
    options = logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    return run(*make_call("entropy", x, dim, options, dtype))[0]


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
    check_one_axis(dim, "dim")
    check_tensor("x", x)
    options = logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    options |= {"targets": target_tensor("indices", indices, x), "ignore_index": ignore_index}
    if group is not None or first_class is not None:
        options = in_own_classes(options, group, first_class, x.size(dim))
    call, tensors = make_call("log_prob", x, dim, options, dtype)
    call = call._replace(group=name_of_group(group))
    if not is_set("return_entropy", return_entropy):
        return run(call, tensors)[0]

    log_p, row_entropy = run(call._replace(row_outputs=("entropy",)), tensors)[:2]
    if batch_invariant:
        # The entropy's sums round differently from those of `log_softmax`. So the value comes from
        # a second call, while the derivatives still come from the first. Subtracting 0 keeps every
        # bit, even of -0, but at -inf the difference would be NaN.
        value = run(call, [tensor.detach() for tensor in tensors])[0]
        log_p = torch.where(log_p.isfinite(), value - (log_p.detach() - log_p), log_p)
    return log_p, row_entropy
