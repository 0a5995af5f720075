"""JAX arrays. JAX shows its stream only through DLPack, so the streams are ordered by events."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

import jax
from numpy.typing import NDArray

from .._problem.layout import ArraySpec
from .._support.dtypes import DTYPES
from .library import LEGACY_STREAM, Description
from .other import Other, view


class Jax(Other):
    c_order = True

    def __init__(self) -> None:
        self._in_use: deque[tuple[Any, Sequence[jax.Array]]] = deque()
        self._lock = threading.Lock()

    def on_gpu(self, array: jax.Array) -> bool:
        if isinstance(array, jax.core.Tracer):
            raise TypeError(
                "a JAX tracer has no values to read; call this outside jax.jit and jax.grad"
            )
        return any(device.platform == "gpu" for device in array.devices())

    def from_numpy(self, result: NDArray[Any], like: jax.Array) -> jax.Array:
        with jax.enable_x64(True):
            return jax.device_put(result, next(iter(like.devices())))

    def describe(self, name: str, array: jax.Array, stream: int) -> tuple[int, Description]:
        if name == "out":
            raise ValueError("out is a JAX array, and those are read-only")
        if len(array.devices()) > 1:
            raise ValueError(f"{name} is sharded over several GPUs")
        return super().describe(name, array, stream)

    def empty(
        self, like: jax.Array, spec: ArraySpec, same_spec: bool, stream: int, is_own_stream: bool
    ) -> tuple[jax.Array, int]:
        with jax.enable_x64(True):
            result = jax.numpy.empty(spec.shape, DTYPES[spec.dtype], device=like.device)
        return result, view(result, stream or LEGACY_STREAM).ptr

    def retain(self, arrays: Sequence[jax.Array], stream: int) -> None:
        from .._cuda.driver import Event

        done = Event(self.device(arrays[0]), stream)
        with self._lock:
            while self._in_use and self._in_use[0][0].has_passed():
                self._in_use.popleft()
            self._in_use.append((done, arrays))

    def deliver(self, result: jax.Array, stream: int) -> jax.Array:
        with jax.enable_x64(True):
            return jax.dlpack.from_dlpack(_Pending(result, self.device(result), stream))


class _Pending:
    """An array that `stream` is still filling. JAX, importing it, names a stream that must wait."""

    def __init__(self, array: jax.Array, device: int, stream: int) -> None:
        self._array = array
        self._device = device
        self._stream = stream
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, *, stream: int | None = None, **options: object) -> object:
        from .._cuda.driver import Event

        Event(self._device, self._stream).make_wait(stream or LEGACY_STREAM)
        return self._array.__dlpack__(stream=stream, **options)


LIBRARY = Jax()
