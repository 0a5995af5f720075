"""The `torch.library` operator that stands for any call in compiled and exported graphs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._autodiff.calls import Call
from .._operations.fused import fused_operation
from .._options.ranges import number
from .._options.table import option
from .._options.values import in_range
from .._problem.request import float_type
from .._problem.shapes import LIKE_THE_RESULT, reduced_axes
from ._direct import acc_dtype, result_dtype, run_checked
from ._ranks import run_over_ranks

CALL_SCHEMA = (
    "str name, int[] dims, ScalarType? dtype, str scalar_names, float[] scalars, "
    "str tensor_names, bool keepdim, str row_outputs, str reduction, str group"
)
_SCHEMA = f"(Tensor[] tensors, {CALL_SCHEMA}) -> Tensor[]"
# Programs that users have exported hold these schemas, and the names of operations and options, so
# none of those may change. If an operation's results change, new programs save it with a version
# after its name. An old program then still gets the results that it expects.
_SAVED_AS = {"softmax_top_k": "softmax_top_k.2"}


def run_as_operator(call: Call, tensors: Sequence[Tensor]) -> list[Tensor]:
    return operator(list(tensors), *arguments_of(call))


def arguments_of(call: Call) -> tuple[Any, ...]:
    """Return a call in the form of `CALL_SCHEMA`."""
    return (
        _SAVED_AS.get(call.name, call.name),
        [call.axis] if isinstance(call.axis, int) else list(call.axis),
        call.dtype,
        " ".join([name for name, _ in call.scalars]),
        [float(value) for _, value in call.scalars],
        " ".join(call.array_names),
        call.keepdims,
        " ".join(call.row_outputs),
        call.reduction,
        call.group,
    )


def call_of(
    name: str,
    dims: Sequence[int],
    dtype: torch.dtype | None,
    scalar_names: str,
    scalars: Sequence[float],
    tensor_names: str,
    keepdim: bool,
    row_outputs: str,
    reduction: str,
    group: str,
) -> Call:
    """Undo `arguments_of`."""
    pairs = zip(scalar_names.split(), scalars, strict=True)
    return Call(
        name.partition(".")[0],
        tuple(dims),
        dtype,
        scalars=tuple(
            (key, True if option(key).shape == "flag" else value) for key, value in pairs
        ),
        array_names=tuple(tensor_names.split()),
        keepdims=keepdim,
        row_outputs=tuple(row_outputs.split()),
        reduction=reduction,
        group=group,
    )


def _empty_result(call: Call, tensors: Sequence[Tensor]) -> Tensor:
    """Allocate a call's result.

    The real operator and its fake version both use this, so the result has exactly the strides that
    the compiler was told to expect.
    """
    x = tensors[call.input_count(tensors) - 1]
    operation = fused_operation(call.name)
    dtype = torch.int64 if operation.holds_indices("out") else result_dtype(call, tensors)
    if not operation.is_read_only:
        return torch.empty_like(x, dtype=dtype)
    return x.new_empty(
        _row_output_shape(call, tensors) if call.reduction == "none" else (), dtype=dtype
    )


def _row_output_shape(call: Call, tensors: Sequence[Tensor]) -> list[int]:
    x = tensors[0]
    axes = reduced_axes(call.axis, x.ndim)
    per_row = int(dict(call.scalars).get("k", 1))
    if call.has("offsets"):
        per_row = max(tensors[1 + call.array_names.index("offsets")].numel() - 1, 0)
    shape = [per_row if axis in axes else size for axis, size in enumerate(x.shape)]
    return [size for axis, size in enumerate(shape) if call.keepdims or axis not in axes]


@torch.library.custom_op("numba_softmax::call", mutates_args=(), schema=_SCHEMA)
def operator(tensors: list[Tensor], *arguments: Any) -> list[Tensor]:
    call = checked(call_of(*arguments))
    if call.group:
        return run_over_ranks(call, tensors)
    outputs = run_checked(call, tensors, _empty_result(call, tensors))
    # With no version in its name, the call is from an old program, which expects -1 as the indices
    # of a NaN row.
    if arguments[0] == "softmax_top_k":
        values, indices = outputs
        indices.masked_fill_(values.isnan(), -1)
    return outputs


def checked(call: Call) -> Call:
    """Check the type and the numbers of a call, which could not be done while it was traced."""
    if call.dtype is not None:
        float_type(call.dtype)
    for name, value in call.scalars:
        if option(name).shape == "number":
            number(name, value)
        in_range(name, value, draws=fused_operation(call.name).holds_indices("out"))
    return call


@operator.register_fake
def _outputs_without_values(tensors: list[Tensor], *arguments: Any) -> list[Tensor]:
    call = call_of(*arguments)
    result = _empty_result(call, tensors)
    inputs = tensors[: call.input_count(tensors)]
    asked = result_dtype(call, tensors)
    dtype = acc_dtype(asked, *(each.dtype for each in inputs))
    outputs = [result]
    dtypes = dict.fromkeys(LIKE_THE_RESULT, asked) | {"picked_indices": torch.int64}
    for name in call.output_names[1:]:
        is_total = name == "divisor" and call.reduction != "none"
        shape = () if is_total else _row_output_shape(call, tensors)
        outputs.append(result.new_empty(shape, dtype=dtypes.get(name, dtype)))
    return outputs


def _refuse(x: Tensor) -> Tensor:
    raise RuntimeError(
        "numba_softmax.torch needs PyTorch 2.13 for torch.func or forward mode inside "
        "torch.compile; apply the transform outside it"
    )


# The error is raised by an operator, because only that stops `torch.compile`. An error in plain
# Python would just break the graph.
too_old_to_transform = torch.library.custom_op("numba_softmax::refuse", _refuse, mutates_args=())
too_old_to_transform.register_fake(_refuse)
