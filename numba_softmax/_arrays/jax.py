"""The adapter for JAX arrays outside `jit`. Inside it, `numba_softmax.jax` is used instead.

The arrays are read through DLPack. The kernels do not run on XLA's stream, so CUDA events make each
of the two streams wait for the other.
"""

from functools import cache
from typing import Any

import jax
from jax.experimental.buffer_callback import buffer_callback
from numpy.typing import NDArray

from .._problem.layout import ArraySpec
from .._support.dtypes import DTYPES
from .library import LEGACY_STREAM, Description
from .other import Other, view


class Jax(Other):
    c_order = True

    def on_gpu(self, array: jax.Array) -> bool:
        if isinstance(array, jax.core.Tracer):
            raise TypeError(
                "a JAX tracer has no values to read; under jax.jit, jax.grad and jax.vmap, "
                "call numba_softmax.jax"
            )
        return any(device.platform == "gpu" for device in array.devices())

    def from_numpy(self, result: NDArray[Any], like: jax.Array) -> jax.Array:
        with jax.enable_x64(True):  # Otherwise JAX would narrow 64-bit results.
            return jax.device_put(result, next(iter(like.devices())))

    def describe(self, name: str, array: jax.Array, stream: int) -> tuple[int, Description, object]:
        if name == "out":
            raise ValueError("out is a JAX array, and those are read-only")
        if len(array.devices()) > 1:
            raise ValueError(f"{name} is sharded over several GPUs")
        address, description, _ = super().describe(name, array, stream)
        return address, description, array

    def empty(
        self, like: jax.Array, spec: ArraySpec, stream: int, is_own_stream: bool
    ) -> tuple[jax.Array, int]:
        with jax.enable_x64(True):
            result = jax.numpy.empty(spec.shape, DTYPES[spec.dtype], device=like.device)
        return result, view(result, stream or LEGACY_STREAM).ptr

    def record_stream(self, memory: jax.Array, device: int, stream: int) -> None:
        """Make XLA's compute stream wait for `stream`.

        That is enough, since XLA reuses freed or donated memory only in the order of its compute
        stream. And it holds no reference to the array, which can still be donated or freed at once.
        """
        from .._cuda.driver import Event

        Event(device, stream).make_wait(_compute_stream(memory.device))

    def deliver(self, result: jax.Array, stream: int) -> jax.Array:
        with jax.enable_x64(True):
            return jax.dlpack.from_dlpack(_Pending(result, self.device(result), stream))


@cache
def _compute_stream(device: jax.Device) -> int:
    """Return the stream on which XLA runs all of a GPU's programs.

    JAX reveals it only to a callback, so run a tiny program that has one.
    """
    streams = []
    number = jax.device_put(0, device)
    ask = buffer_callback(lambda context, out, x: streams.append(context.stream), number)
    with jax.ensure_compile_time_eval():
        ask(number).block_until_ready()
    return streams[0]


class _Pending:
    """Wraps a result that `stream` is still filling, so that JAX can import it through DLPack.

    On import, JAX names the stream on which it will use the array. That one is made to wait.
    """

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
