"""Any other array with DLPack or the CUDA array interface. Its results are NumPy arrays."""

import math
from typing import Any

from .._arguments import Request
from .._layout import VECTOR_BYTES, Form
from .._types import SIZES
from .library import LEGACY_STREAM, Description, Library

_DLPACK_GPUS = (2, 13)  # CUDA and CUDA managed memory.


class Staged:
    """A result in GPU memory of our own, on its way to the host or to a second kernel."""

    def __init__(self, buffer: Any, form: Form) -> None:
        self.buffer, self.form = buffer, form

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        shape, strides, dtype, _ = self.form
        data = self.buffer.address, False
        return {"shape": shape, "strides": strides, "typestr": dtype, "data": data, "version": 3}


class Other(Library):
    hands_over = True

    def on_gpu(self, array: Any) -> bool:
        if hasattr(array, "__dlpack_device__"):
            return array.__dlpack_device__()[0] in _DLPACK_GPUS
        return hasattr(array, "__cuda_array_interface__")

    def device(self, array: Any) -> Any:
        if hasattr(array, "__dlpack_device__"):
            return array.__dlpack_device__()[1]
        from .._cuda.driver import device_of

        return device_of(array.__cuda_array_interface__["data"][0])

    def describe(
        self, request: Request, operand: int, array: Any, stream: int
    ) -> tuple[int, Description]:
        seen = view(array, stream or LEGACY_STREAM)
        if seen.readonly and request.names[operand] == "out":
            raise ValueError("out is read-only")
        shape, dtype = seen.shape, seen.dtype
        strides = seen.strides or tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return seen.ptr, (
            self.device(array),
            shape,
            strides,
            dtype.itemsize,
            dtype,
            seen.ptr % VECTOR_BYTES,
        )

    def empty(
        self, like: Any, form: Form, same_form: bool, stream: int, own_stream: bool
    ) -> tuple[Any, int]:
        buffer, address = self.scratch(
            like, math.prod(form.shape) * SIZES[form.dtype], stream, own_stream
        )
        return Staged(buffer, form), address

    def deliver(self, result: Any, stream: int) -> Any:
        array = result.form.array()
        result.buffer.download(array.ctypes.data, array.nbytes)
        return array


def view(array: Any, stream: int) -> Any:
    """Return a view of `array` once `stream` has been told to wait for it."""
    from cuda.core.utils import StridedMemoryView

    return StridedMemoryView.from_any_interface(array, stream)


LIBRARY = Other()
