"""CuPy arrays."""

import math
from contextlib import nullcontext

import cupy

from .._problem.layout import VECTOR_BYTES, ArraySpec
from .._support.dtypes import DTYPES, SIZES
from .library import Description, Library


class Cupy(Library):
    def device(self, array: cupy.ndarray) -> int:
        return array.device.id

    def stream(self, array: cupy.ndarray) -> int:
        return cupy.cuda.get_current_stream(array.device.id).ptr

    def describe(self, name: str, array: cupy.ndarray, stream: int) -> tuple[int, Description]:
        address = array.data.ptr
        return address, (
            array.device.id,
            array.shape,
            array.strides,
            1,
            array.dtype,
            address % VECTOR_BYTES,
        )

    def empty(
        self, like: cupy.ndarray, spec: ArraySpec, same_spec: bool, stream: int, is_own_stream: bool
    ) -> tuple[cupy.ndarray, int]:
        memory, address = self.scratch(
            like, math.prod(spec.shape) * SIZES[spec.dtype], stream, is_own_stream
        )
        return cupy.ndarray(spec.shape, DTYPES[spec.dtype], memory, spec.strides), address

    def scratch(
        self, like: cupy.ndarray, size: int, stream: int, is_own_stream: bool
    ) -> tuple[object, int]:
        # CuPy's pool keeps each stream's memory apart.
        with (
            like.device,
            nullcontext() if is_own_stream else cupy.cuda.Stream.from_external(_Stream(stream)),
        ):
            memory = cupy.cuda.alloc(size)
        return memory, memory.ptr


class _Stream:
    def __init__(self, handle: int) -> None:
        self.__cuda_stream__ = lambda: (0, handle)


LIBRARY = Cupy()
