"""Running a call on plain tensors, with as little Python as possible.

Host time matters most in a backward pass. Autograd runs that in another thread, and when two
threads take turns, a line of Python costs several times what it does in a tight loop.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._arrays.torch import LIBRARY
from .._autodiff.calls import Arrays, Call
from .._options.table import Options
from .._problem.layout import VECTOR_BYTES
from .._problem.request import Request
from .._runtime import dispatch, replay
from .._runtime.device import runner_for
from .._runtime.prepared import prepare
from .._support.dtypes import accumulator_type, name_of
from .._support.memo import Bounded

# For each call and layout of its tensors: the request, its runner, its scalars, and how many of the
# tensors are inputs and not options.
_runners: Bounded[tuple[Request, replay.Runner, list[float], int]] = Bounded(capacity=4096)


def run_directly(call: Call, tensors: Sequence[Tensor], c_order: bool = False) -> list[Tensor]:
    """Run a call on PyTorch's current stream, and return new tensors with its outputs.

    The call's options must have been checked already. This is the fast path, for ordinary CUDA
    tensors. All others, including those that have to be refused, are passed to `run_checked`.
    """
    layouts = []
    for tensor in tensors:
        try:
            address = tensor.data_ptr()
            layouts.append(
                (
                    tensor.get_device(),
                    tensor.shape,
                    tensor.stride(),
                    tensor.dtype,
                    address % VECTOR_BYTES,
                )
            )
        except RuntimeError:  # It is sparse or nested.
            address = 0
        if not address or not tensor.is_cuda or tensor.is_neg():
            outputs = run_checked(call, [*map(_detached, tensors)])
            return [each.contiguous() for each in outputs] if c_order else outputs
    key = call, c_order, type(tensors[0]), *layouts
    if not (found := _runners.get(key)):
        _runners.put(key, found := _runner_for(call, c_order, tensors[0], layouts))
    request, runner, scalars, inputs = found
    operands = [*tensors[:inputs], None, *tensors[inputs:]]  # There is no `out`.
    outputs = runner(operands, scalars)
    replay.note(request, runner, operands, scalars, outputs)
    return outputs


def _detached(tensor: Tensor) -> Tensor:
    """Detach a tensor only if it may have derivatives, since detaching prevents a replay."""
    return tensor.detach() if tensor.requires_grad or forward_ad._current_level >= 0 else tensor


def run_checked(call: Call, tensors: Sequence[Tensor], out: Tensor | None = None) -> list[Tensor]:
    """Run a call as the package's main functions do."""
    inputs = call.input_count(tensors)
    options: Options = dict(call.scalars)
    options.update(zip(call.array_names, tensors[inputs:], strict=True))
    return dispatch.call(
        call.name,
        (*tensors[:inputs], out),
        call.axis,
        options,
        dtype=call.dtype,
        device=None if tensors[0].is_cuda else "cpu",
        keepdims=call.keepdims,
        row_outputs=call.row_outputs,
        reduction=call.reduction,
    )


def total_of_rows(reduction: str, rows: Arrays, dtype: torch.dtype) -> list[Tensor]:
    """Return the sum or the mean of `rows["result"]`, and its divisor, which for a sum is 1."""
    losses = rows["result"]
    axes = tuple(range(losses.ndim))
    if reduction == "sum":
        return [*run_checked(Call("sum", axes, dtype), [losses]), losses.new_ones(())]
    mean = Call("mean", axes, dtype, row_outputs=("divisor",))
    return run_checked(mean, [losses, rows["target_weight"]])


def acc_dtype(*dtypes: torch.dtype) -> torch.dtype:
    """Return the type that the kernels work in, for operands of these types."""
    return getattr(torch, accumulator_type(map(name_of, dtypes)))


def result_dtype(call: Call, tensors: Sequence[Tensor]) -> torch.dtype:
    names = ("input",) * call.input_count(tensors) + call.array_names
    pairs = zip(names, tensors, strict=True)
    dtypes = [name_of(tensor.dtype) for name, tensor in pairs if name in ("input", "y")]
    return call.dtype or getattr(torch, call.request(None)[0].operation.result_dtype(dtypes))


def _runner_for(
    call: Call, c_order: bool, x: Tensor, layouts: list[tuple[Any, ...]]
) -> tuple[Request, replay.Runner, list[float], int]:
    request, scalars = call.request(None)
    inputs = call.input_count(layouts)
    descriptions: list[Any] = [
        (device, shape, strides, dtype.itemsize, dtype, misalignment)
        for device, shape, strides, dtype, misalignment in layouts
    ]
    descriptions.insert(inputs, None)
    prepared = prepare(request, tuple(descriptions), c_order)
    return request, runner_for(request.names, prepared, LIBRARY, x), scalars, inputs
