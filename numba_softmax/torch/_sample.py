"""Drawing tokens, as an operator that compiled and exported graphs can hold."""

from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value

from .._api.sample import sample as draw
from .._operations.fused import fused_operation
from .._problem.option_values import check_one_axis
from .._problem.shapes import reduced_axes
from .._support.dtypes import name_of
from ._arguments import check_tensor, is_set
from ._autograd import is_eager, is_transformed

# Saved programs hold this schema, and the names of `sample`'s arguments.
_SCHEMA = (
    "(Tensor[] tensors, str tensor_names, float[] numbers, str number_names, int dim, "
    "bool return_log_prob, bool batch_invariant, ScalarType? dtype) -> Tensor[]"
)


def sample(
    x: Tensor,
    uniform: Tensor | float,
    dim: int = -1,
    *,
    temperature: Tensor | float | None = None,
    top_k: Tensor | int | None = None,
    top_p: Tensor | float | None = None,
    min_p: Tensor | float | None = None,
    softcap: float | None = None,
    bias: Tensor | None = None,
    where: Tensor | None = None,
    return_log_prob: bool = False,
    batch_invariant: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """As `numba_softmax.sample`. Neither result has derivatives.

    >>> logits = torch.randn(4, 1000)
    >>> tokens = nt.sample(logits, torch.rand(4), temperature=0.8, top_k=50, top_p=0.9)
    """
    check_tensor("x", x)
    check_one_axis(dim, "dim")
    if uniform is None:
        raise TypeError("uniform must be a random number in [0, 1) for each row; got None")
    given = {"x": x, "uniform": uniform, "temperature": temperature, "top_k": top_k}
    given |= {"top_p": top_p, "min_p": min_p, "softcap": softcap, "bias": bias, "where": where}
    tensors, numbers = {}, {}
    for name, value in given.items():
        if value is not None and not isinstance(value, Tensor):
            value = _number_or_tensor(name, value, x, dim)
        if isinstance(value, Tensor):
            tensors[name] = value.detach()
        elif value is not None:
            numbers[name] = value

    operands = list(tensors.values())
    flags = is_set("return_log_prob", return_log_prob), is_set("batch_invariant", batch_invariant)
    run, values = _run, list(numbers.values())
    if is_transformed() or not is_eager(operands):
        run, values = _operator, [float(value) for value in values]
    outputs = run(operands, " ".join(tensors), values, " ".join(numbers), dim, *flags, dtype)
    return (outputs[0], outputs[1]) if flags[0] else outputs[0]


def _number_or_tensor(name: str, value: Any, x: Tensor, dim: int) -> Any:
    """A number that changes from call to call would be compiled in again for each new value."""
    kind, dtype = (Integral, torch.int64) if name == "top_k" else (Real, torch.float64)
    if name == "where" or isinstance(value, bool) or not isinstance(value, kind):
        need = {"where": "a tensor", "top_k": "a tensor or an integer"}.get(
            name, "a tensor or a number"
        )
        raise TypeError(f"{name} must be {need}; got {type(value).__name__}")
    if name == "softcap" or not torch.compiler.is_compiling() or has_static_value(value):
        return value
    shape = [
        size for axis, size in enumerate(x.shape) if axis != dim % x.ndim and name == "uniform"
    ]
    return x.new_ones(shape, dtype=dtype) * value


def _run(
    tensors: list[Tensor],
    tensor_names: str,
    numbers: list[Any],
    number_names: str,
    dim: int,
    return_log_prob: bool,
    batch_invariant: bool,
    dtype: Any,
) -> list[Tensor]:
    names = f"{tensor_names} {number_names}".split()
    arguments = dict(zip(names, (*tensors, *numbers), strict=True))
    if isinstance(top_k := arguments.get("top_k"), float):
        arguments["top_k"] = int(top_k)  # A graph holds every number as a float.
    outputs = draw(
        **arguments,
        axis=dim,
        return_log_prob=return_log_prob,
        batch_invariant=batch_invariant,
        dtype=dtype,
        device=None if tensors[0].is_cuda else "cpu",
    )
    return [each.contiguous() for each in (outputs if return_log_prob else (outputs,))]


_operator = torch.library.custom_op("numba_softmax::sample", _run, mutates_args=(), schema=_SCHEMA)


@_operator.register_fake
def _outputs_without_values(tensors: list[Tensor], *arguments: Any) -> list[Tensor]:
    *_, dim, return_log_prob, _, dtype = arguments
    x = tensors[0]
    shape = [size for axis, size in enumerate(x.shape) if axis not in reduced_axes(dim, x.ndim)]
    dtype = dtype or getattr(torch, fused_operation("sample").result_dtype([name_of(x.dtype)]))
    dtypes = (torch.int64, dtype) if return_log_prob else (torch.int64,)
    return [x.new_empty(shape, dtype=each) for each in dtypes]
