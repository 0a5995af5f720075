"""Running a plan on host arrays in Numba's CUDA simulator."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .._layout import VECTOR_BYTES, Form
from .._plan.build import Gpu, Plan
from .._plan.variant import LINE
from .._types import DTYPES

# Each simulated thread is a Python thread, so plan for a tiny GPU.
GPU = Gpu("CUDA simulator", (9, 0), processors=2, shared_bytes=227 * 1024, cluster=3)


def empty(form: Form) -> Any:
    """Return a new array that starts on a cache line, as a GPU's do: the order of sums follows."""
    line, dtype = LINE * VECTOR_BYTES, DTYPES[form.dtype]
    memory = np.empty(math.prod(form.shape) * dtype.itemsize + line, np.uint8)
    return np.ndarray(form.shape, dtype, memory, -memory.ctypes.data % line, form.strides)


def run(plan: Plan, arrays: Sequence[Any], scalars: tuple[float, ...]) -> None:
    from .kernels import kernel_for  # These import Numba, which is slow to load.
    from .simulated.machine import simulate

    assert plan.problem is not None
    scratch = np.full(plan.scratch_bytes, 0xFF, np.uint8)
    addresses = tuple(array.ctypes.data for array in arrays)
    addresses += plan.problem.addresses[len(arrays) :]
    problem = plan.problem._replace(
        scratch=scratch.ctypes.data, scalars=scalars, addresses=addresses
    )
    extents = [range(*byte_bounds(array)) for array in (*arrays, scratch)]
    for launch in plan.launches:
        simulate(kernel_for(launch.variant), launch, problem, extents)
