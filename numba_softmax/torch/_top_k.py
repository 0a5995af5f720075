"""The largest probabilities of each row, for routing to experts."""

import torch
from torch import Tensor

from .._problem.option_values import check_one_axis, top_k_options
from ._arguments import check_tensor, logit_options, make_call
from ._autograd import is_transformed, run


def softmax_top_k(
    x: Tensor,
    k: int,
    dim: int = -1,
    *,
    renormalize: bool = False,
    log: bool = False,
    dtype: torch.dtype | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    bias: Tensor | None = None,
    where: Tensor | None = None,
    causal: bool = False,
    temperature: Tensor | float | None = None,
    sinks: Tensor | float | None = None,
) -> tuple[Tensor, Tensor]:
    """As `numba_softmax.softmax_top_k`. The values have derivatives, for fixed indices.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> weights, experts = nt.softmax_top_k(x, 2, renormalize=True)
    """
    check_tensor("x", x)
    check_one_axis(dim, "dim")
    options = logit_options(scale, softcap, bias, where, causal, temperature, sinks)
    settings = top_k_options(k, renormalize, log)
    call, tensors = make_call("softmax_top_k", x, dim, options | settings, dtype)
    call = call._replace(keepdims=True, row_outputs=("picked_indices",))
    values, indices = run(call, [tensor.detach() for tensor in tensors])
    is_recorded = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    if not (is_recorded or is_transformed()):
        return values, indices

    # The values again, from calls that have derivatives.
    name = "log_softmax" if log else "softmax"
    if not renormalize:
        return run(*make_call(name, x, dim, options, values.dtype))[0].gather(dim, indices), indices
    of_picked = {key: each for key, each in options.items() if key not in ("causal", "sinks")}
    if call.hides:
        of_picked["where"] = values != (-torch.inf if log else 0)
    if isinstance(bias, Tensor):
        of_picked["bias"] = bias.expand(x.shape).gather(dim, indices)
    renormalized = run(*make_call(name, x.gather(dim, indices), dim, of_picked, values.dtype))[0]
    return renormalized * torch.where(values.isnan(), torch.nan, 1).to(values.dtype), indices
