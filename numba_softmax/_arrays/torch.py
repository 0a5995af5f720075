"""PyTorch tensors."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from numpy.typing import NDArray

from .._problem.layout import VECTOR_BYTES, ArraySpec
from .._problem.options import check_type
from .._support.dtypes import DTYPES, SIZES, name_of
from .library import LEGACY_STREAM, Description, Library


class Torch(Library):
    def on_gpu(self, array: torch.Tensor) -> bool:
        return array.is_cuda

    def device(self, array: torch.Tensor) -> int:
        return array.get_device()

    def to_numpy(self, name: str, array: torch.Tensor) -> NDArray[Any]:
        _check(name, array)
        check_type(name, name_of(array.dtype))
        if array.device.type != "cpu":
            raise TypeError(f"{name} is on the device {array.device}, and not a CPU or a CUDA GPU")
        if array.dtype == torch.bfloat16:
            return array.detach().view(torch.int16).numpy().view(DTYPES["bfloat16"])
        return array.detach().numpy()

    def from_numpy(self, result: NDArray[Any], like: torch.Tensor) -> torch.Tensor:
        if result.dtype == DTYPES["bfloat16"]:
            return torch.from_numpy(result.view("int16")).view(torch.bfloat16)
        return torch.from_numpy(result)

    def mark_written(self, array: torch.Tensor) -> None:
        torch.autograd.graph.increment_version(array)

    def stream(self, array: torch.Tensor) -> int:
        # The public `current_stream()` builds an object, and costs as much as our launch.
        return torch._C._cuda_getCurrentRawStream(array.get_device())

    def describe(self, name: str, array: torch.Tensor, stream: int) -> tuple[int, Description]:
        if array.requires_grad or array.layout is not torch.strided or array.is_neg():
            _check(name, array)
        address = array.data_ptr()
        dtype = array.dtype
        return address, (
            array.get_device(),
            array.shape,
            array.stride(),
            dtype.itemsize,
            dtype,
            address % VECTOR_BYTES,
        )

    def empty(
        self, like: torch.Tensor, spec: ArraySpec, same_spec: bool, stream: int, is_own_stream: bool
    ) -> tuple[torch.Tensor, int]:
        if same_spec and is_own_stream:
            result = torch.empty_like(like)
        else:
            strides = [stride // SIZES[spec.dtype] for stride in spec.strides]
            with nullcontext() if is_own_stream else _allocating_on(stream, like.device):
                result = like.new_empty_strided(
                    spec.shape, strides, dtype=getattr(torch, spec.dtype)
                )
        return result, result.data_ptr()

    def scratch(
        self, like: torch.Tensor, size: int, stream: int, is_own_stream: bool
    ) -> tuple[object, int]:
        with nullcontext() if is_own_stream else _allocating_on(stream, like.device):
            memory = like.new_empty(size, dtype=torch.uint8)
        return memory, memory.data_ptr()


def _allocating_on(stream: int, device: torch.device) -> AbstractContextManager[object]:
    """PyTorch's allocator orders a block's reuse by the stream that it was allocated on."""
    if stream in (0, LEGACY_STREAM):
        return torch.cuda.stream(torch.cuda.default_stream(device))
    return torch.cuda.stream(torch.cuda.ExternalStream(stream, device))


def _check(name: str, tensor: torch.Tensor) -> None:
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
