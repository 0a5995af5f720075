"""The adapter for CuPy arrays."""

import math
from collections.abc import Hashable
from contextlib import nullcontext
from types import SimpleNamespace

import cupy

from .._cuda import driver
from .._problem.layout import VECTOR_BYTES, ArraySpec
from .._support.dtypes import DTYPES, SIZES
from .library import Description, Library


class Cupy(Library):
    def device(self, array: cupy.ndarray) -> int:
        return array.device.id

    def stream(self, array: cupy.ndarray) -> int:
        return cupy.cuda.get_current_stream(array.device.id).ptr

    def address(self, array: cupy.ndarray) -> int:
        return array.data.ptr

    def key(self, array: cupy.ndarray) -> Hashable:
        return self, self.describe("", array, 0)[1]

    def describe(
        self, name: str, array: cupy.ndarray, stream: int
    ) -> tuple[int, Description, cupy.ndarray]:
        address = array.data.ptr
        misalignment = address % VECTOR_BYTES
        description = array.device.id, array.shape, array.strides, 1, array.dtype, misalignment
        return address, description, array

    def empty(
        self, like: cupy.ndarray, spec: ArraySpec, stream: int, is_own_stream: bool
    ) -> tuple[cupy.ndarray, int]:
        memory = _from_pool(
            like, math.prod(spec.shape) * SIZES[spec.dtype], None if is_own_stream else stream
        )
        return cupy.ndarray(spec.shape, DTYPES[spec.dtype], memory, spec.strides), memory.ptr

    def scratch(
        self, like: cupy.ndarray, size: int, stream: int, is_own_stream: bool
    ) -> tuple[object, int]:
        if driver.is_capturing(stream):
            # A graph is being captured, and each launch of it will write to this memory. CuPy's
            # pool would hand the memory out again, so take it from the driver.
            return super().scratch(like, size, stream, is_own_stream)
        memory = _from_pool(like, size, None if is_own_stream else stream)
        return memory, memory.ptr


def _from_pool(like: cupy.ndarray, size: int, stream: int | None) -> cupy.cuda.MemoryPointer:
    """Allocate for use on `stream`, or on the current one. CuPy has a pool for each stream."""
    with like.device, nullcontext() if stream is None else _stream_object(stream):
        return cupy.cuda.alloc(size)


def _stream_object(stream: int) -> cupy.cuda.Stream:
    return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream)))


LIBRARY = Cupy()
