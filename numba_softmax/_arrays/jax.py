"""JAX arrays. JAX shows its stream only through DLPack, so the streams are ordered by events."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

import jax

from .._arguments import Request
from .._layout import Form
from .._types import DTYPES
from .library import LEGACY_STREAM, Description
from .other import Other, view


class Jax(Other):
    c_order = True

    def __init__(self) -> None:
        self._in_use: deque[tuple[Any, Sequence[Any]]] = deque()
        self._lock = threading.Lock()

    def on_gpu(self, array: Any) -> bool:
        if isinstance(array, jax.core.Tracer):
            raise TypeError(
                "a JAX tracer has no values to read; call this outside jax.jit and jax.grad"
            )
        return any(device.platform == "gpu" for device in array.devices())

    def from_numpy(self, result: Any, like: Any) -> Any:
        with jax.enable_x64(True):
            return jax.device_put(result, next(iter(like.devices())))

    def describe(
        self, request: Request, operand: int, array: Any, stream: int
    ) -> tuple[int, Description]:
        if request.names[operand] == "out":
            raise ValueError("out is a JAX array, and those are read-only")
        if len(array.devices()) > 1:
            raise ValueError(f"{request.names[operand]} is sharded over several GPUs")
        return super().describe(request, operand, array, stream)

    def empty(
        self, like: Any, form: Form, same_form: bool, stream: int, own_stream: bool
    ) -> tuple[Any, int]:
        with jax.enable_x64(True):
            result = jax.numpy.empty(form.shape, DTYPES[form.dtype], device=like.device)
        return result, view(result, stream or LEGACY_STREAM).ptr

    def retain(self, arrays: Sequence[Any], stream: int) -> None:
        from .._cuda.driver import Event

        done = Event(self.device(arrays[0]), stream)
        with self._lock:
            while self._in_use and self._in_use[0][0].has_passed():
                self._in_use.popleft()
            self._in_use.append((done, arrays))

    def deliver(self, result: Any, stream: int) -> Any:
        with jax.enable_x64(True):
            return jax.dlpack.from_dlpack(_Pending(result, self.device(result), stream))


class _Pending:
    """An array that `stream` is still filling. JAX, importing it, names a stream that must wait."""

    def __init__(self, array: Any, device: int, stream: int) -> None:
        self._array, self._device, self._stream = array, device, stream
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        from .._cuda.driver import Event

        Event(self._device, self._stream).hold_up(stream or LEGACY_STREAM)
        return self._array.__dlpack__(stream=stream, **options)


LIBRARY = Jax()
