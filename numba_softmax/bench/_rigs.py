"""A *rig* copies arrays and times calls on one kind of device. `_gpu_rigs.py` has the GPU's."""

import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._arrays.adapters import gpu_library
from .._arrays.download import to_host
from .._cuda.presence import SIMULATED
from .._problem.layout import VECTOR_BYTES, spec_of
from .._support import threads
from .._support.dtypes import Array
from ._results import arrays_in
from ._timers import Operands, Timer, by_the_clock


class Rig:
    """The rig that uses the wall clock: for host arrays, the simulator's arrays and JAX's."""

    def __init__(self, x: Array) -> None:
        self.device = f"{threads.available()} {platform.machine()} CPU threads"
        if SIMULATED:
            self.device = "the CUDA simulator, whose times say nothing of a GPU's"
        self.is_jax = hasattr(x, "block_until_ready")
        if self.is_jax and x.device.platform != "cpu":
            self.device = x.device.device_kind

    @contextmanager
    def active(self) -> Iterator[None]:
        """Prepare the device for timing. Call the other methods inside this context."""
        yield

    def copy(self, array: Array) -> Array:
        """Return an equal array in new memory, with the same strides and alignment if it can."""
        if type(array) is np.ndarray and array.size:
            spec = spec_of(array)
            low, high = spec.extent
            memory = np.empty(high - low + VECTOR_BYTES, np.uint8)
            offset = (array.ctypes.data + low - memory.ctypes.data) % VECTOR_BYTES - low
            copied = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
            copied[...] = array
            return copied
        if hasattr(array, "copy_to_host"):  # The simulator's.
            return type(array)(self.copy(array._ary))
        return array.detach().clone() if hasattr(array, "detach") else array.copy()

    def span_of(self, array: Array) -> int:
        """Return the bytes that a copy of an array spans, gaps included, or 0 if it drops gaps."""
        low, high = spec_of(array).extent if type(array) is np.ndarray else (0, 0)
        return high - low

    def spoil(self, arrays: Sequence[Array]) -> None:
        """Overwrite contiguous arrays with a value that is not a plausible result."""
        for array in arrays:
            array[...] = -1

    def wait(self, result: Any) -> None:
        """Return once every array in a call's result has been computed, wherever it lives."""
        for each in arrays_in(result):
            if hasattr(each, "block_until_ready"):
                each.block_until_ready()
            elif not SIMULATED and (library := gpu_library(each)):
                from .._cuda import driver

                with driver.using(library.device(each)):
                    driver.checked(driver.cu.cuCtxSynchronize())

    def timer(self, call: Callable[..., Any], sets: Sequence[Operands]) -> tuple[Timer, str]:
        """Return a timer for `call`, and a note if it is not timed in the rig's usual way.

        The call must have been made once already, so that it is compiled.
        """
        return by_the_clock(call, sets, self.wait), ""

    def ceiling(self, arrays: Sequence[Array]) -> Timer:
        """Return the timer of a plain copy of one of the arrays."""
        if self.is_jax:
            import jax

            return by_the_clock(jax.jit(lambda x: x * 2), [(x,) for x in arrays], self.wait)
        sets = [(to_host(x), np.array(to_host(x))) for x in arrays]
        return by_the_clock(lambda x, out: np.copyto(out, x), sets)
