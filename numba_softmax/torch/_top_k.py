"""The largest probabilities of each row, for routing to experts."""

import torch
from torch import Tensor

from .._problem.option_values import check_one_axis, top_k_options
from .._problem.options import Options
from ._arguments import check_tensor, logit_options, make_call
from ._autograd import is_transformed, run
from ._direct import acc_dtype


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
    """As `numba_softmax.softmax_top_k`. The values have derivatives, for fixed indices."""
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

    # The same logarithms again, from differentiable calls. Only their change is used, which is 0.
    is_possible = values > (-torch.inf if log else 0)
    work_dtype = acc_dtype(x.dtype, values.dtype)
    log_p = _picked_log_p(x, dim, options, indices, is_possible, work_dtype, renormalize)
    log_p = log_p.where(is_possible, 0)
    change = log_p - log_p.detach()
    return (values + change if log else values * change.exp()).to(values.dtype), indices


def _picked_log_p(
    x: Tensor,
    dim: int,
    options: Options,
    indices: Tensor,
    is_possible: Tensor,
    dtype: torch.dtype,
    renormalize: bool,
) -> Tensor:
    def of_logits(name: str, x: Tensor, options: Options) -> Tensor:
        call, tensors = make_call(name, x, dim, options, dtype)
        return run(call._replace(keepdims=True), tensors)[0]

    indices = indices.clamp(min=0)  # A row of NaN has -1.
    picked = x.gather(dim, indices)
    of_picked = {name: each for name, each in options.items() if name not in ("causal", "sinks")}
    of_picked["where"] = is_possible
    if isinstance(bias := options.get("bias"), Tensor):
        of_picked["bias"] = bias.expand(x.shape).gather(dim, indices)
    among_picked = of_logits("log_softmax", picked, of_picked)
    if renormalize:
        return among_picked
    log_share = of_logits("logsumexp", picked, of_picked) - of_logits("logsumexp", x, options)
    return among_picked + log_share
