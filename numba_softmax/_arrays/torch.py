"""PyTorch tensors."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from .._arguments import Request
from .._forms import check_type
from .._layout import VECTOR_BYTES, Form
from .._types import DTYPES, SIZES, name_of
from .library import LEGACY_STREAM, Description, Library


class Torch(Library):
    def on_gpu(self, array: Any) -> Any:
        return array.is_cuda

    def device(self, array: Any) -> Any:
        return array.get_device()

    def to_numpy(self, name: str, array: Any) -> Any:
        _check(name, array)
        check_type(name, name_of(array.dtype))
        if array.device.type != "cpu":
            raise TypeError(f"{name} is on the device {array.device}, and not a CPU or a CUDA GPU")
        if array.dtype == torch.bfloat16:
            return array.detach().view(torch.int16).numpy().view(DTYPES["bfloat16"])
        return array.detach().numpy()

    def from_numpy(self, result: Any, like: Any) -> Any:
        if result.dtype == DTYPES["bfloat16"]:
            return torch.from_numpy(result.view("int16")).view(torch.bfloat16)
        return torch.from_numpy(result)

    def mark_written(self, array: Any) -> None:
        torch.autograd.graph.increment_version(array)

    def stream(self, array: Any) -> Any:
        # The public `current_stream()` builds an object, and costs as much as our launch.
        return torch._C._cuda_getCurrentRawStream(array.get_device())

    def describe(
        self, request: Request, operand: int, array: Any, stream: int
    ) -> tuple[int, Description]:
        if array.requires_grad or array.layout is not torch.strided or array.is_neg():
            _check(request.names[operand], array)
        address, dtype = array.data_ptr(), array.dtype
        phase = address % VECTOR_BYTES
        return address, (
            array.get_device(),
            array.shape,
            array.stride(),
            dtype.itemsize,
            dtype,
            phase,
        )

    def empty(
        self, like: Any, form: Form, same_form: bool, stream: int, own_stream: bool
    ) -> tuple[Any, int]:
        if same_form and own_stream:
            result = torch.empty_like(like)
        else:
            strides = [stride // SIZES[form.dtype] for stride in form.strides]
            with nullcontext() if own_stream else _allocating_on(stream, like.device):
                result = like.new_empty_strided(
                    form.shape, strides, dtype=getattr(torch, form.dtype)
                )
        return result, result.data_ptr()

    def scratch(self, like: Any, size: int, stream: int, own_stream: bool) -> tuple[Any, int]:
        with nullcontext() if own_stream else _allocating_on(stream, like.device):
            memory = like.new_empty(size, dtype=torch.uint8)
        return memory, memory.data_ptr()


def _allocating_on(stream: int, device: Any) -> AbstractContextManager[Any]:
    """PyTorch's allocator orders a block's reuse by the stream that was current at its birth."""
    if stream in (0, LEGACY_STREAM):
        return torch.cuda.stream(torch.cuda.default_stream(device))
    return torch.cuda.stream(torch.cuda.ExternalStream(stream, device))


def _check(name: str, tensor: Any) -> None:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TypeError(
            f"{name} requires a gradient, which this function would lose. Call "
            f"numba_softmax.torch for autograd, or pass {name}.detach()"
        )
    if tensor.layout is not torch.strided:
        raise TypeError(f"{name} has the layout {tensor.layout}; pass a dense tensor")
    if tensor.is_neg():
        raise TypeError(f"{name} is a lazily negated view; pass {name}.resolve_neg()")


LIBRARY = Torch()
