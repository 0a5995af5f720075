"""From a function's arguments to a `Call`, in code that `torch.compile` can trace."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value

from .._autodiff.calls import Call
from .._problem.option_values import checked_scalar
from .._problem.options import Options

Dim = int | Sequence[int] | None


def logit_options(
    scale: float | None = None,
    softcap: float | None = None,
    bias: Tensor | None = None,
    where: Tensor | None = None,
    causal: bool = False,
    temperature: Tensor | float | None = None,
    sinks: Tensor | float | None = None,
) -> Options:
    """Return those that are not at their defaults. `make_call` checks them."""
    if scale is softcap is bias is where is temperature is sinks is None and causal is False:
        return {}
    options = {"scale": scale, "softcap": softcap}
    for name, value in options.items():
        if isinstance(value, Tensor):
            raise TypeError(f"{name} must be a number, which gets no gradient; got a tensor")
    options |= {"bias": bias, "where": where, "temperature": temperature, "sinks": sinks}
    if causal is not False and (causal is True or checked_scalar("causal", causal)):
        options["causal"] = True
    return {name: value for name, value in options.items() if value is not None}


def check_input(x: Tensor) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"input must be a tensor; got {type(x).__name__}")


def make_call(
    name: str,
    x: Tensor,
    dim: Dim,
    options: Options,
    dtype: torch.dtype | None,
    reduction: str = "none",
) -> tuple[Call, list[Tensor]]:
    check_input(x)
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
    is_widened = name == "cross_entropy" and x.is_cpu and torch.is_autocast_enabled("cpu")
    return torch.float32 if is_widened else None
