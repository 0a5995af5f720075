"""Running a call on plain tensors, with as little Python as can be.

Autograd runs a backward pass in another thread. When the two threads take turns, every line here
costs several times what it does in a loop.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from .._arrays.torch import LIBRARY
from .._autodiff.calls import Arrays, Call
from .._options.table import Options
from .._problem.layout import VECTOR_BYTES
from .._runtime import dispatch
from .._runtime.prepared import Prepared, prepare
from .._support.dtypes import accumulator_type, name_of

_current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)  # A CPU build has none.


def run_directly(call: Call, tensors: Sequence[Tensor], c_order: bool = False) -> list[Tensor]:
    """`_runtime/device.py`'s `run` for what is simplest there: new results, on PyTorch's stream.

    Anything else, and anything that has to be refused, is left to `run_checked`.
    """
    addresses = []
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
            outputs = run_checked(call, [each.detach() for each in tensors])
            return [each.contiguous() for each in outputs] if c_order else outputs
        addresses.append(address)
    prepared, scalars = _prepare(call, c_order, *layouts)
    out_index = prepared.out_index

    x = tensors[0]
    stream = _current_stream(layouts[0][0])  # type: ignore[misc]
    result, address = LIBRARY.empty(x, prepared.specs[out_index], prepared.same_spec, stream, True)
    addresses.insert(out_index, address)
    outputs = [result]
    for spec in prepared.extra_outputs:
        output, address = LIBRARY.empty(x, spec, False, stream, True)
        outputs.append(output)
        addresses.append(address)
    scratch = 0
    if scratch_bytes := prepared.scratch_bytes:
        _memory, scratch = LIBRARY.scratch(x, scratch_bytes, stream, True)
    if prepared.start:
        prepared.start(addresses, scratch, scalars, stream)
    return outputs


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
    """Return the sum or the mean of the rows' "result", and what their sum was divided by."""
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


@lru_cache(4096)
def _prepare(call: Call, c_order: bool, *layouts: tuple[Any, ...]) -> tuple[Prepared, list[float]]:
    request, scalars = call.request(None)
    descriptions: list[Any] = [
        (device, shape, strides, dtype.itemsize, dtype, misalignment)
        for device, shape, strides, dtype, misalignment in layouts
    ]
    descriptions.insert(call.input_count(layouts), None)  # There is no `out`.
    return prepare(request, tuple(descriptions), c_order), scalars
