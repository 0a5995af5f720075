"""What we need of an array library. The defaults suit one with no streams or allocator."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._problem.layout import ArraySpec

LEGACY_STREAM = 1  # The default stream's handle, as both the driver and DLPack spell it.
# Device, shape, strides, bytes in a unit of stride, type, and address modulo 16. It is built for
# every call, to look up what has been prepared, so it holds the library's objects as they come.
Description = tuple[int, Sequence[int], Sequence[int], int, object, int]


class Library(ABC):
    c_order = False  # Whether its arrays can be in no other order.
    needs_handoff = False  # Whether a call must end with `retain` and `deliver`.

    def on_gpu(self, array: Any) -> bool:
        return True

    def to_numpy(self, name: str, array: Any) -> NDArray[Any]:
        """Return a NumPy view of a host array."""
        return np.asarray(array)

    def from_numpy(self, result: NDArray[Any], like: Any) -> Any:
        return result

    def mark_written(self, array: Any) -> None:  # noqa: B027
        """Tell the library that an array's contents have changed."""

    def stream(self, array: Any) -> int:
        """Return the stream that work on a GPU array belongs on."""
        return LEGACY_STREAM

    @abstractmethod
    def describe(self, name: str, array: Any, stream: int) -> tuple[int, Description]:
        """Return a GPU array's address and description, for use on `stream`."""

    @abstractmethod
    def empty(
        self, like: Any, spec: ArraySpec, same_spec: bool, stream: int, is_own_stream: bool
    ) -> tuple[Any, int]:
        """Return a new array on `like`'s GPU, and its address.

        `same_spec` says that `spec` is that of `like`, and `is_own_stream` that `stream` is what
        `self.stream(like)` gives. Either may allow a quicker way.
        """

    def scratch(self, like: Any, size: int, stream: int, is_own_stream: bool) -> tuple[object, int]:
        """Return memory that may be dropped as soon as its work has been put on `stream`."""
        from .._cuda.driver import Buffer

        buffer = Buffer(size, self.device(like), stream)
        return buffer, buffer.address

    @abstractmethod
    def device(self, array: Any) -> int:
        """Return the number of the GPU that an array is on."""

    def retain(self, arrays: Sequence[Any], stream: int) -> None:  # noqa: B027
        """Keep arrays from being freed until `stream` is done, if the library would not."""

    def deliver(self, result: Any, stream: int) -> Any:
        """Return what the caller gets for `empty`'s array, which `stream` is filling."""
        return result
