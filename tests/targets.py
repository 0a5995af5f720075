"""Where a test's call runs: on the CPU, or by a kernel on the GPU or in the simulator."""

import os
import tracemalloc
from typing import NamedTuple

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

import numba_softmax as ns
from numba_softmax._arrays.library import LEGACY_STREAM
from numba_softmax._cuda import presence
from numba_softmax._problem.functions import Groups

from .reference import assert_right

SIMULATED = presence.SIMULATED
SIMULATOR = {**os.environ, "NUMBA_ENABLE_CUDASIM": "1"}
HAS_GPU = not SIMULATED and presence.obstacle() is None
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU")


def extra_memory(call):
    """Return the most host memory that a call holds at once, after one call to warm up."""
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class Mirror:
    """A GPU copy of all the memory under a NumPy array, viewed with its strides and alignment."""

    def __init__(self, array, within=None):
        from numba_softmax._cuda import driver

        self.array = array
        low, high = byte_bounds(array if within is None else within)
        self.low, self.size = low - low % 16, high - low + low % 16
        self.buffer = driver.Buffer(self.size, 0, LEGACY_STREAM)
        with driver.using(0):
            driver.checked(driver.cu.cuMemcpyHtoD(self.buffer.address, self.low, self.size))
        self.__cuda_array_interface__ = {
            "shape": array.shape,
            "strides": array.strides,
            "typestr": array.dtype.name,
            "data": (self.buffer.address + array.ctypes.data - self.low, False),
            "version": 3,
        }

    def copy_back(self):
        self.buffer.download(self.low, self.size)
        return self.array


class Target(NamedTuple):
    """The CPU path, the planner's choice ("auto") or one kernel, called on NumPy arrays."""

    name: str

    @property
    def run_arguments(self):
        kernel = self.name if self.name in ns.KERNELS else None
        return {"device": "cpu" if self.name == "cpu" else "cuda", "kernel": kernel}

    def call(self, function, *inputs, out=None, **options):
        options |= self.run_arguments
        if self.name == "cpu" or SIMULATED or np.ma.isMaskedArray(inputs[0]):
            return getattr(ns, function)(*inputs, out=out, **options)
        given = (*inputs, out, *options.values())
        given += tuple(each for a in inputs if isinstance(a, Groups) for each in a)
        mirrors = {id(array): Mirror(array) for array in given if isinstance(array, np.ndarray)}
        options = {name: mirrors.get(id(value), value) for name, value in options.items()}
        mirrors |= {
            id(a): Groups(*(mirrors.get(id(each)) for each in a))
            for a in inputs
            if isinstance(a, Groups)
        }
        result = getattr(ns, function)(
            *(mirrors[id(a)] for a in inputs), out=mirrors.get(id(out)), **options
        )
        if out is None:
            return result
        written = mirrors[id(out)].copy_back()
        if isinstance(result, tuple):
            return tuple(written if each is mirrors[id(out)] else each for each in result)
        return written

    def check(self, function, *inputs, out=None, dtype=None, **options):
        """Make the call, compare it with the reference, and return its result."""
        before = [array.copy() for array in inputs]
        result = self.call(function, *inputs, out=out, dtype=dtype, **options)
        assert_right(result, function, *before, **options)
        return result

    def serves(self, length):
        """Whether the kernel takes float32 rows this long."""
        return length <= {"warp": 1024, "block": 32768}.get(self.name, length)


KERNEL_TARGETS = [Target(name) for name in ("auto", *ns.KERNELS) if HAS_GPU or SIMULATED]
TARGETS = KERNEL_TARGETS if SIMULATED else [Target("cpu"), *KERNEL_TARGETS]
