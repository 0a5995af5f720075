"""The adapter for Numba's device arrays."""

from contextlib import nullcontext
from functools import lru_cache
from typing import Any

from .._cuda import driver
from .._cuda.arch import cuda
from .._problem.layout import VECTOR_BYTES, ArraySpec
from .._support.dtypes import DTYPES
from .library import LEGACY_STREAM, Description, Library

DeviceNDArray = Any  # The real class cannot be named here, since the simulator lacks it.


class Numba(Library):
    def device(self, array: DeviceNDArray) -> int:
        return driver.device_of(_address(array))

    def stream(self, array: DeviceNDArray) -> int:
        return int(array.stream) or LEGACY_STREAM

    def address(self, array: DeviceNDArray) -> int:
        return _address(array)

    def describe(
        self, name: str, array: DeviceNDArray, stream: int
    ) -> tuple[int, Description, DeviceNDArray]:
        address = _address(array)
        device = driver.device_of(address)
        own = self.stream(array)
        if own not in (stream, LEGACY_STREAM):  # The array's own stream may still be writing it.
            driver.Event(device, own).make_wait(stream)
        misalignment = address % VECTOR_BYTES
        return address, (device, array.shape, array.strides, 1, array.dtype, misalignment), array

    def empty(
        self,
        like: DeviceNDArray,
        spec: ArraySpec,
        stream: int,
        is_own_stream: bool,
    ) -> tuple[DeviceNDArray, int]:
        device = self.device(like)
        context, template = _template(spec, device)
        # Numba's constructor takes several times as long as a launch, so copy a template's fields.
        result = object.__new__(type(template))
        vars(result).update(vars(template))
        result.stream = like.stream if is_own_stream else cuda.external_stream(stream)
        if template.size:
            with nullcontext() if driver.is_current(device) else driver.using(device):
                result.gpu_data = context.memalloc(template.alloc_size)
        return result, _address(result)


@lru_cache(1024)
def _template(spec: ArraySpec, device: int) -> tuple[Any, DeviceNDArray]:
    """Return Numba's context for a device, and an array there that has no memory."""
    with cuda.gpus[device]:
        array = cuda.devicearray.DeviceNDArray(
            spec.shape, spec.strides, DTYPES[spec.dtype], gpu_data=object()
        )
        return cuda.current_context(), array


def _address(array: DeviceNDArray) -> int:
    return int(array.gpu_data.device_pointer)


LIBRARY = Numba()
