"""The adapter for the device arrays of Numba's simulator, which are wrapped NumPy arrays."""

from typing import Any

from numba import cuda

from .._problem.layout import VECTOR_BYTES, ArraySpec, dense_spec
from .library import Description, Library

FakeCUDAArray = Any


class Simulated(Library):
    def device(self, array: FakeCUDAArray) -> int:
        return 0

    def describe(
        self, name: str, array: FakeCUDAArray, stream: int
    ) -> tuple[int, Description, Any]:
        address = array.ctypes.data
        shape = tuple(array.shape)
        return address, (0, shape, array.strides, 1, array.dtype, address % VECTOR_BYTES), array

    def empty(
        self,
        like: FakeCUDAArray,
        spec: ArraySpec,
        stream: int,
        is_own_stream: bool,
    ) -> tuple[FakeCUDAArray, int]:
        array = spec.on_a_cache_line()
        return cuda.devicearray.FakeCUDAArray(array, like.stream), array.ctypes.data

    def scratch(
        self, like: FakeCUDAArray, size: int, stream: int, is_own_stream: bool
    ) -> tuple[object, int]:
        return self.empty(like, dense_spec((size,), "uint8"), stream, is_own_stream)

    def record_stream(self, memory: Any, device: int, stream: int) -> None:
        """There is nothing to do: a simulated launch has ended by the time that it returns."""


LIBRARY = Simulated()
