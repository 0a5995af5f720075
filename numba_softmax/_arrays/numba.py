"""Numba's device arrays."""

from typing import Any

from .._cuda import driver
from .._cuda.arch import cuda
from .._problem.layout import VECTOR_BYTES, ArraySpec
from .._support.dtypes import DTYPES
from .library import LEGACY_STREAM, Description, Library

DeviceNDArray = Any  # `cuda.devicearray`'s class, which the simulator lacks.


class Numba(Library):
    def device(self, array: DeviceNDArray) -> int:
        return driver.device_of(_address(array))

    def stream(self, array: DeviceNDArray) -> int:
        return int(array.__cuda_array_interface__["stream"] or LEGACY_STREAM)

    def describe(self, name: str, array: DeviceNDArray, stream: int) -> tuple[int, Description]:
        address = _address(array)
        device = self.device(array)
        own = self.stream(array)
        if own not in (stream, LEGACY_STREAM):  # Each array has its own stream.
            driver.Event(device, own).make_wait(stream)
        return address, (device, array.shape, array.strides, 1, array.dtype, address % VECTOR_BYTES)

    def empty(
        self,
        like: DeviceNDArray,
        spec: ArraySpec,
        same_spec: bool,
        stream: int,
        is_own_stream: bool,
    ) -> tuple[DeviceNDArray, int]:
        with cuda.gpus[self.device(like)]:
            owner = like.stream if is_own_stream else cuda.external_stream(stream)
            result = cuda.devicearray.DeviceNDArray(
                spec.shape, spec.strides, DTYPES[spec.dtype], owner
            )
        return result, _address(result)


def _address(array: DeviceNDArray) -> int:
    return int(array.__cuda_array_interface__["data"][0])


LIBRARY = Numba()
