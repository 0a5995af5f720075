"""The adapter for any other library's arrays, through DLPack or the CUDA array interface.

Neither protocol can make a new array of that library. So a result is computed in GPU memory of our
own, and then copied to the host as a NumPy array.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from .._cuda.presence import check_install
from .._problem.layout import VECTOR_BYTES, ArraySpec
from .._support.dtypes import DTYPES, SIZES
from .library import LEGACY_STREAM, Description, Library
from .views import scalar_if_no_axes

if TYPE_CHECKING:
    from .._cuda.driver import Buffer

_DLPACK_GPUS = (2, 13)  # DLPack's device types for CUDA memory and for CUDA managed memory.


class OwnArray(NamedTuple):
    """A result in GPU memory of our own, on its way to the host or to a later step."""

    buffer: "Buffer"
    spec: ArraySpec

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        return {
            "shape": self.spec.shape,
            "strides": self.spec.strides,
            "typestr": DTYPES[self.spec.dtype].str,
            "data": (self.buffer.address, False),
            "version": 3,
        }


class Other(Library):
    is_exported = True

    def on_gpu(self, array: Any) -> bool:
        if hasattr(array, "__dlpack_device__"):
            return array.__dlpack_device__()[0] in _DLPACK_GPUS
        return hasattr(array, "__cuda_array_interface__")

    def device(self, array: Any) -> int:
        if hasattr(array, "__dlpack_device__"):
            return array.__dlpack_device__()[1]
        from .._cuda.driver import device_of

        return device_of(array.__cuda_array_interface__["data"][0])

    def describe(self, name: str, array: Any, stream: int) -> tuple[int, Description, object]:
        exported = view(array, stream or LEGACY_STREAM)
        if exported.readonly and name == "out":
            raise ValueError("out is read-only")
        shape = exported.shape
        dtype = exported.dtype
        # The strides are counted in elements, and there are none for an array in C order.
        strides = exported.strides or tuple(
            math.prod(shape[axis + 1 :]) for axis in range(len(shape))
        )
        misalignment = exported.ptr % VECTOR_BYTES
        description = self.device(array), shape, strides, dtype.itemsize, dtype, misalignment
        return exported.ptr, description, exported

    def empty(
        self, like: Any, spec: ArraySpec, stream: int, is_own_stream: bool
    ) -> tuple[Any, int]:
        from .._cuda.driver import Buffer

        buffer = Buffer(math.prod(spec.shape) * SIZES[spec.dtype], self.device(like), stream)
        return OwnArray(buffer, spec), buffer.address

    def deliver(self, result: Any, stream: int) -> Any:
        array = result.spec.array()
        result.buffer.download(array.ctypes.data, array.nbytes)
        return scalar_if_no_axes(array)


def view(array: Any, stream: int) -> Any:
    """Return the array's address, shape and so on. `stream` is made to wait for its contents."""
    check_install()
    from cuda.core.utils import StridedMemoryView

    return StridedMemoryView.from_any_interface(array, stream)


LIBRARY = Other()
