"""From a function's arguments to a `Call`, in code that `torch.compile` can trace."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value

from .._autodiff.calls import Call
from .._autodiff.saved import LOSSES
from .._problem.option_values import check_no_ignore_index, checked_scalar
from .._problem.options import Options
from .._problem.scalars import flag

Dim = int | Sequence[int] | None


def logit_options(
    scale: float | None = None,
    softcap: float | None = None,
    bias: Tensor | None = None,
    where: Tensor | None = None,
    causal: bool = False,
    temperature: Tensor | float | None = None,
    sinks: Tensor | float | None = None,
    batch_invariant: bool = False,
) -> Options:
    """Return those that are not at their defaults. `make_call` checks them."""
    no_flags = causal is batch_invariant is False
    if scale is softcap is bias is where is temperature is sinks is None and no_flags:
        return {}
    options = {"scale": scale, "softcap": softcap}
    for name, value in options.items():
        if isinstance(value, Tensor):
            raise TypeError(f"{name} must be a number, which gets no gradient; got a tensor")
    options |= {"bias": bias, "where": where, "temperature": temperature, "sinks": sinks}
    for name, value in (("causal", causal), ("batch_invariant", batch_invariant)):
        if is_set(name, value):
            options[name] = True
    return {name: value for name, value in options.items() if value is not None}


def is_set(name: str, value: object) -> bool:
    return value is True or (value is not False and flag(name, value))


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor; got {type(value).__name__}")


def target_tensor(name: str, target: Tensor | int, x: Tensor) -> Tensor:
    if isinstance(target, int):
        return torch.full((), target, device=x.device)
    if not isinstance(target, Tensor):
        raise TypeError(f"{name} must be a tensor or a number; got {type(target).__name__}")
    return target


def loss_options(
    target: Tensor, weight: Tensor | None, ignore_index: int, label_smoothing: float, z_loss: float
) -> tuple[str, Options]:
    """Return the operation that a cross entropy with these targets is, and these options of it."""
    options: Options = {"targets": target, "ignore_index": ignore_index}
    if target.is_floating_point():
        check_no_ignore_index(ignore_index)
        options = {"probabilities": target}
    if weight is not None:
        options["weight"] = weight
    if label_smoothing != 0:
        options["label_smoothing"] = label_smoothing
    if z_loss != 0:
        options["z_loss"] = z_loss
    return "soft_cross_entropy" if target.is_floating_point() else "cross_entropy", options


def make_call(
    name: str,
    x: Tensor,
    dim: Dim,
    options: Options,
    dtype: torch.dtype | None,
    reduction: str = "none",
) -> tuple[Call, list[Tensor]]:
    check_tensor("input", x)
    tensors = [x]
    scalars = []
    tensor_names = []
    for option, value in options.items():
        if not isinstance(value, Tensor):
            if not torch.compiler.is_compiling():
                value = checked_scalar(option, value)
            elif isinstance(value, float) and not has_static_value(value):
                # As a number it would be compiled in, and again for each new value.
                value = x.new_ones((), dtype=torch.float64) * value
        if isinstance(value, Tensor):
            tensor_names.append(option)
            tensors.append(value)
        else:
            scalars.append((option, value))
    axis = dim if type(dim) is int else _axes(x, dim)
    if dtype is None:
        dtype = _default_dtype(name, x)
    call = Call(name, axis, dtype, tuple(scalars), tuple(tensor_names), False, (), reduction)
    return call, tensors


def _axes(x: Tensor, dim: Dim) -> tuple[int, ...]:
    if dim is None:
        return tuple(range(x.ndim))
    return tuple(dim) if isinstance(dim, (tuple, list)) else (dim,)  # type: ignore[return-value]


def _default_dtype(name: str, x: Tensor) -> torch.dtype | None:
    """Under autocast it is float32 wherever PyTorch's own would be. None is the usual rule."""
    if x.dtype not in (torch.float16, torch.bfloat16):
        return None
    if x.is_cuda:
        return torch.float32 if torch.is_autocast_enabled("cuda") else None
    is_widened = name in LOSSES and x.is_cpu and torch.is_autocast_enabled("cpu")
    return torch.float32 if is_widened else None
