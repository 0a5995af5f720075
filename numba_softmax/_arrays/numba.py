"""Numba's device arrays."""

from typing import Any

from .._arguments import Request
from .._cuda import driver
from .._cuda.target import cuda
from .._layout import VECTOR_BYTES, Form
from .._types import DTYPES
from .library import LEGACY_STREAM, Description, Library


class Numba(Library):
    def device(self, array: Any) -> int:
        return driver.device_of(_address(array))

    def stream(self, array: Any) -> int:
        return int(array.__cuda_array_interface__["stream"] or LEGACY_STREAM)

    def describe(
        self, request: Request, operand: int, array: Any, stream: int
    ) -> tuple[int, Description]:
        address, device, own = _address(array), self.device(array), self.stream(array)
        if operand and own not in (stream, LEGACY_STREAM):  # Each array has its own stream.
            driver.Event(device, own).hold_up(stream)
        return address, (device, array.shape, array.strides, 1, array.dtype, address % VECTOR_BYTES)

    def empty(
        self, like: Any, form: Form, same_form: bool, stream: int, own_stream: bool
    ) -> tuple[Any, int]:
        with cuda.gpus[self.device(like)]:
            owner = like.stream if own_stream else cuda.external_stream(stream)
            result = cuda.devicearray.DeviceNDArray(
                form.shape, form.strides, DTYPES[form.dtype], owner
            )
        return result, _address(result)


def _address(array: Any) -> int:
    return int(array.__cuda_array_interface__["data"][0])


LIBRARY = Numba()
