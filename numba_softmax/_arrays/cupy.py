"""CuPy arrays."""

import math
from contextlib import nullcontext
from typing import Any

import cupy

from .._arguments import Request
from .._layout import VECTOR_BYTES, Form
from .._types import DTYPES, SIZES
from .library import Description, Library


class Cupy(Library):
    def device(self, array: Any) -> Any:
        return array.device.id

    def stream(self, array: Any) -> Any:
        return cupy.cuda.get_current_stream(array.device.id).ptr

    def describe(
        self, request: Request, operand: int, array: Any, stream: int
    ) -> tuple[int, Description]:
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
        self, like: Any, form: Form, same_form: bool, stream: int, own_stream: bool
    ) -> tuple[Any, int]:
        memory, address = self.scratch(
            like, math.prod(form.shape) * SIZES[form.dtype], stream, own_stream
        )
        return cupy.ndarray(form.shape, DTYPES[form.dtype], memory, form.strides), address

    def scratch(self, like: Any, size: int, stream: int, own_stream: bool) -> tuple[Any, int]:
        # CuPy's pool keeps each stream's memory apart.
        with (
            like.device,
            nullcontext() if own_stream else cupy.cuda.Stream.from_external(_Stream(stream)),
        ):
            memory = cupy.cuda.alloc(size)
        return memory, memory.ptr


class _Stream:
    def __init__(self, handle: int) -> None:
        self.__cuda_stream__ = lambda: (0, handle)


LIBRARY = Cupy()
