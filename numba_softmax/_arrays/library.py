"""`Library`: the interface between the runtime and an array library, which adapters implement."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._problem.layout import ArraySpec
from .._support.dtypes import Array
from .views import scalar_if_no_axes

LEGACY_STREAM = 1  # The default stream's handle, as both the driver and DLPack spell it.
# A GPU array's (device number, shape, strides, bytes in one unit of those strides, element type,
# address modulo 16). `run` in `_runtime/device.py` builds one for each operand, to look the step up
# in `prepare`'s cache. To keep that quick, it is a plain tuple of the library's own objects, which
# `spec_on_gpu` converts only if the cache lacks the step.
Description = tuple[int, Sequence[int], Sequence[int], int, object, int]
# `allocate(like, stream) -> (new array, its address)`, where `like` is the call's first input.
Allocator = Callable[[Array, int], tuple[Array, int]]


class NotReplayable(Exception):
    """Tells `_runtime/replay.py` to run a call in full. It never reaches the user.

    Either an argument has no key, or the function does more with an array than pass it to a step.
    """


class Library(ABC):
    """One library's adapter. The defaults suit a library with no streams and no memory pool.

    A stream is passed as its handle. Where a method takes `name`, that is the argument's name, for
    error messages.
    """

    c_order = False  # Whether its arrays must be in C order, so that results must be too.
    # Whether its arrays are reached only through DLPack or the CUDA array interface. The kernels
    # cannot then run on the library's own stream, so each call ends with `record_stream` and
    # `deliver`.
    is_exported = False

    def on_gpu(self, array: Array) -> bool:
        """Return whether an array of this library is on a GPU, and not in host memory."""
        return True

    def to_numpy(self, name: str, array: Array) -> NDArray[Any]:
        """Return a NumPy view of a host array."""
        return np.asarray(array)

    def from_numpy(self, result: NDArray[Any], like: Array) -> Array:
        """Return what the user gets for a result on the host, when the first input was `like`."""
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
        """Check a GPU array. Return its address, its description, and the owner of its memory.

        The kernels will run on `stream`. An adapter whose arrays carry a stream of their own makes
        `stream` wait here for the work on that one.
        """

    def address(self, array: Array) -> int:
        """Return only the address, for a replayed call. Its key shows that it needs no checks."""
        return self.describe("", array, self.stream(array))[0]

    def key(self, array: Array) -> Any:
        """Return an array's key, as `keys.py` defines it, or raise `NotReplayable`.

        If `is_exported` is set, even a replay calls `describe` and looks up the plan again. The key
        then leaves out the strides and the alignment, and has only what a public function may test.
        """
        if self.is_exported:
            if not hasattr(array, "shape") or not hasattr(array, "dtype"):
                raise NotReplayable
            return type(array), tuple(array.shape), array.dtype, self.on_gpu(array)
        stream = self.stream(array)
        return self, stream, self.describe("", array, stream)[1]

    def dtype(self, name: str, array: Array) -> object:
        """Return a GPU array's element type. An exported array may have no `dtype` attribute."""
        _, description, _ = self.describe(name, array, self.stream(array))
        *_, dtype, _misalignment = description
        return dtype

    @abstractmethod
    def empty(
        self, like: Array, spec: ArraySpec, stream: int, is_own_stream: bool
    ) -> tuple[Array, int]:
        """Return a new array on `like`'s GPU, and its address.

        The kernels will fill it on `stream`. `is_own_stream` says that this is `self.stream(like)`.
        """

    def allocator(self, like: Array, spec: ArraySpec, is_own_stream: bool) -> Allocator:
        """Return a function that does what `empty` does, for first inputs with the key of `like`.

        A runner calls it in every replay, so an adapter may override this to do work in advance.
        """
        return lambda like, stream: self.empty(like, spec, stream, is_own_stream)

    def scratch_allocator(self, like: Array, size: int, is_own_stream: bool) -> Allocator:
        """Like `allocator`, but for `scratch`."""
        return lambda like, stream: self.scratch(like, size, stream, is_own_stream)

    def scratch(
        self, like: Array, size: int, stream: int, is_own_stream: bool
    ) -> tuple[object, int]:
        """Return the owner and the address of `size` bytes of temporary memory on `like`'s GPU.

        The caller drops the owner as soon as it has launched its kernels on `stream`. The memory
        must not be reused before they have run.
        """
        from .._cuda.driver import Buffer

        buffer = Buffer(size, self.device(like), stream)
        return buffer, buffer.address

    def record_stream(self, memory: Any, device: int, stream: int) -> None:
        """Keep an operand's memory from being reused until `stream` has done its work so far.

        `memory` is the owner that `describe` returned.
        """
        from .._cuda import in_flight

        in_flight.hold(memory, device, stream)

    def deliver(self, result: Array, stream: int) -> Array:
        """Return what the user gets for an array from `empty`, which `stream` is still filling."""
        return result
