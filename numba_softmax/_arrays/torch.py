"""The adapter for PyTorch tensors. It gives no derivatives: `numba_softmax.torch` does that.

Where a public function of PyTorch's would be a large part of a small call's time on the host, this
file uses the private one behind it.
"""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd import forward_ad

from .._options.table import check_type
from .._problem.layout import VECTOR_BYTES, ArraySpec
from .._support.dtypes import DTYPES, SIZES, name_of
from .._support.memo import Bounded
from .library import LEGACY_STREAM, Allocator, Description, Library, NotReplayable

_PLAIN = (Tensor, torch.nn.Parameter)  # The classes that override no behaviour of a tensor.
# Inductor's compiled code allocates with this, in half the time of `torch.empty`.
_empty_on_current_device = torch._C._dynamo.guards._empty_strided_cuda
_current_device: Any = getattr(torch._C, "_cuda_getDevice", None)  # A CPU build has none.


class _Guard:
    """Recognises tensors with the class, flags, type, device, shape and strides of a given one.

    Reading all those in Python would take a sixth of a small call's time. `matches` is one of
    `torch.compile`'s guards, which compares them in C++. `key` stands for them in a call's key.
    """

    def __init__(self, tensor: Tensor) -> None:
        if not torch._C._has_storage(tensor) or tensor.is_nested or tensor.is_neg():
            raise NotReplayable
        guard: Any = torch._C._dynamo.guards.TensorGuards
        self.matches = guard(tensor, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        self.requires_grad = tensor.requires_grad
        # It is a string because that caches its hash, which a tuple computes each time.
        self.key = f"{tensor.shape} {tensor.stride()} {tensor.dtype} {tensor.device}"


# For each number of elements, the guards of the last eight kinds of tensor with that many.
_guards: Bounded[list[_Guard]] = Bounded(capacity=4096)


class Torch(Library):
    address = staticmethod(Tensor.data_ptr)

    def on_gpu(self, array: Tensor) -> bool:
        return array.is_cuda

    def device(self, array: Tensor) -> int:
        return array.get_device()

    def to_numpy(self, name: str, array: Tensor) -> NDArray[Any]:
        _check(name, array)
        if (dtype := name_of(array.dtype)) not in DTYPES:  # NumPy may have no such type.
            check_type(name, dtype)
        if not array.is_cpu:
            raise TypeError(f"{name} is on the device {array.device}, and not a CPU or a CUDA GPU")
        if array.dtype == torch.bfloat16:  # `numpy()` refuses that type, so pass the bits.
            return array.detach().view(torch.int16).numpy().view(DTYPES["bfloat16"])
        return array.detach().numpy()

    def from_numpy(self, result: NDArray[Any], like: Tensor) -> Tensor:
        if result.dtype == DTYPES["bfloat16"]:
            return torch.from_numpy(result.view("int16")).view(torch.bfloat16)
        return torch.from_numpy(result)

    def mark_written(self, array: Tensor) -> None:
        torch._C._increment_version((array,))  # The public function takes twice as long.

    def stream(self, array: Tensor) -> int:
        # The public `current_stream()` builds an object, and costs as much as our launch.
        return torch._C._cuda_getCurrentRawStream(array.get_device())

    def describe(self, name: str, array: Tensor, stream: int) -> tuple[int, Description, Tensor]:
        # `_check` is slow, so it runs only where a quick test shows that it might refuse.
        if (
            (array.requires_grad and torch.is_grad_enabled())
            or array.__class__ is not Tensor
            or forward_ad._current_level >= 0
            or array.is_neg()
        ):
            _check(name, array)
        try:
            address = array.data_ptr()
            shape = array.shape
        except RuntimeError:
            _check(name, array)
            raise
        if not address:
            _check(name, array)
        dtype = array.dtype
        strides = array.stride()
        misalignment = address % VECTOR_BYTES
        return (
            address,
            (array.get_device(), shape, strides, dtype.itemsize, dtype, misalignment),
            array,
        )

    def key(self, array: Tensor) -> Hashable:
        if array.__class__ not in _PLAIN or forward_ad._current_level >= 0:
            raise NotReplayable
        for guard in (others := _guards.get(array.numel(), [])):
            if guard.matches(array):
                break
        else:
            _guards.put(array.numel(), [guard := _Guard(array), *others[:7]])
        if guard.requires_grad and torch.is_grad_enabled():
            raise NotReplayable
        address = array.data_ptr()
        return guard.key, address % VECTOR_BYTES if address else None

    def empty(
        self, like: Tensor, spec: ArraySpec, stream: int, is_own_stream: bool
    ) -> tuple[Tensor, int]:
        if not is_own_stream:
            # PyTorch reuses freed memory in the order of the stream that it was allocated on.
            with torch.cuda.stream(_stream_object(stream, like.get_device())):
                return self.empty(like, spec, stream, is_own_stream=True)
        strides, dtype = _strides_and_dtype(spec)
        result = like.new_empty_strided(spec.shape, strides, dtype=dtype)
        return result, result.data_ptr()

    def allocator(self, like: Tensor, spec: ArraySpec, is_own_stream: bool) -> Allocator:
        if not is_own_stream or like.__class__ not in _PLAIN:
            return super().allocator(like, spec, is_own_stream)
        shape, device = spec.shape, like.get_device()
        strides, dtype = _strides_and_dtype(spec)

        def allocate(like: Tensor, stream: int) -> tuple[Tensor, int]:
            if _current_device() != device:
                return self.empty(like, spec, stream, is_own_stream=True)
            result = _empty_on_current_device(shape, strides, dtype)
            return result, result.data_ptr()

        return allocate

    def scratch_allocator(self, like: Tensor, size: int, is_own_stream: bool) -> Allocator:
        return self.allocator(like, ArraySpec((size,), (1,), "uint8"), is_own_stream)

    def record_stream(self, memory: Tensor, device: int, stream: int) -> None:
        memory.record_stream(_stream_object(stream, device))


@lru_cache(1024)
def _strides_and_dtype(spec: ArraySpec) -> tuple[tuple[int, ...], torch.dtype]:
    return tuple(stride // SIZES[spec.dtype] for stride in spec.strides), getattr(torch, spec.dtype)


def _stream_object(stream: int, device: int) -> torch.cuda.Stream:
    if stream in (0, LEGACY_STREAM):
        return torch.cuda.default_stream(device)
    return torch.cuda.ExternalStream(stream, device)


def _check(name: str, tensor: Tensor) -> None:
    """Refuse a tensor that is more than plain values in memory, such as one with a derivative."""
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TypeError(
            f"{name} requires a gradient, which this function would lose. Call "
            f"numba_softmax.torch for autograd, or pass {name}.detach()"
        )
    if tensor.is_nested:
        raise TypeError(f"{name} is a nested tensor; pass a dense one")
    if tensor.layout is not torch.strided:
        raise TypeError(f"{name} has the layout {tensor.layout}; pass a dense tensor")
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise TypeError(
            f"{name} is a {type(tensor).__name__}, which keeps its values elsewhere; "
            "pass the plain tensor inside it"
        )
    if not torch._C._has_storage(tensor) or _has_tangent(tensor):
        raise TypeError(
            f"{name} has a tangent, or is inside a torch.func transform, which this function "
            "would lose. Call numba_softmax.torch"
        )
    if tensor.is_neg():
        raise TypeError(f"{name} is a lazily negated view; pass {name}.resolve_neg()")
    if tensor.numel() and not tensor.is_meta and not tensor.data_ptr():
        raise TypeError(f"{name} has no memory behind it")


def _has_tangent(tensor: Tensor) -> bool:
    """Whether forward-mode autograd is carrying a derivative along with the tensor."""
    autograd = torch._C.DispatchKey.AutogradFunctionality
    if torch._C._dispatch_tls_is_dispatch_key_excluded(autograd):  # As inside PyTorch's kernels.
        return False
    return forward_ad.unpack_dual(tensor).tangent is not None


LIBRARY = Torch()
