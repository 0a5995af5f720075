"""What we need of an array library. The defaults suit one with no streams or allocator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._problem.layout import ArraySpec
from .._support.dtypes import Array
from .views import scalar_if_no_axes

LEGACY_STREAM = 1  # The default stream's handle, as both the driver and DLPack spell it.
# Device, shape, strides, bytes in a unit of stride, type, and address modulo 16. It is built for
# every call, to look up what has been prepared, so it is a plain tuple of the library's objects.
Description = tuple[int, Sequence[int], Sequence[int], int, object, int]
Allocator = Callable[[Array, int], tuple[Array, int]]  # (like, stream) -> (array, address)


class NotReplayable(Exception):
    """A call must run in full, as an argument has no key or is not simply passed to a kernel."""


class Library(ABC):
    c_order = False  # Whether its arrays can be in no other order.
    # Whether we see its arrays only through an export, and cannot work on its own stream. Then
    # every call ends with `record_stream` and `deliver`.
    is_exported = False

    def on_gpu(self, array: Array) -> bool:
        return True

    def to_numpy(self, name: str, array: Array) -> NDArray[Any]:
        """Return a NumPy view of a host array."""
        return np.asarray(array)

    def from_numpy(self, result: NDArray[Any], like: Array) -> Array:
        return scalar_if_no_axes(result)

    def mark_written(self, array: Array) -> None:  # noqa: B027
        """Tell the library that an array's contents have changed."""

    def stream(self, array: Array) -> int:
        """Return the stream that work on a GPU array belongs on."""
        return LEGACY_STREAM

    @abstractmethod
    def device(self, array: Array) -> int:
        """Return the number of the GPU that an array is on."""

    @abstractmethod
    def describe(self, name: str, array: Array, stream: int) -> tuple[int, Description, object]:
        """Return a GPU array's address, its description, and the object that keeps its memory."""

    def address(self, array: Array) -> int:
        """Return the address of an array that has passed its checks, on its own stream."""
        return self.describe("", array, self.stream(array))[0]

    def key(self, array: Array) -> Any:
        """Return all that a call's checks and plan depend on, or raise `NotReplayable`.

        An exported array is described anew in each step, so its key need only serve the checks.
        """
        if self.is_exported:
            if not hasattr(array, "shape") or not hasattr(array, "dtype"):
                raise NotReplayable
            return type(array), tuple(array.shape), array.dtype, self.on_gpu(array)
        stream = self.stream(array)
        return self, stream, self.describe("", array, stream)[1]

    def dtype(self, name: str, array: Array) -> object:
        """Return a GPU array's element type. One that is exported may have no attribute for it."""
        _, description, _ = self.describe(name, array, self.stream(array))
        *_, dtype, _misalignment = description
        return dtype

    @abstractmethod
    def empty(
        self, like: Array, spec: ArraySpec, stream: int, is_own_stream: bool
    ) -> tuple[Array, int]:
        """Return a new array on `like`'s GPU, and its address.

        `is_own_stream` says that `stream` is what `self.stream(like)` gives.
        """

    def allocator(self, like: Array, spec: ArraySpec, is_own_stream: bool) -> Allocator:
        """Return `empty` for arrays with the key of `like`, with what it can do in advance done."""
        return lambda like, stream: self.empty(like, spec, stream, is_own_stream)

    def scratch_allocator(self, like: Array, size: int, is_own_stream: bool) -> Allocator:
        """The same for memory that may be dropped as soon as its work is on the stream."""
        return lambda like, stream: self.scratch(like, size, stream, is_own_stream)

    def scratch(
        self, like: Array, size: int, stream: int, is_own_stream: bool
    ) -> tuple[object, int]:
        """Return memory that may be dropped as soon as its work has been put on `stream`."""
        from .._cuda.driver import Buffer

        buffer = Buffer(size, self.device(like), stream)
        return buffer, buffer.address

    def record_stream(self, memory: Any, device: int, stream: int) -> None:
        """Keep memory from `describe` from being reused until `stream` has done its work so far."""
        from .._cuda import in_flight

        in_flight.hold(memory, device, stream)

    def deliver(self, result: Array, stream: int) -> Array:
        """Return what the caller gets for `empty`'s array, which `stream` is filling."""
        return result
