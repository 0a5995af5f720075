"""Running a plan on host arrays in Numba's CUDA simulator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .._plan.build import Gpu, Plan

# Few processors keep the plans for small arrays small.
GPU = Gpu("CUDA simulator", (9, 0), processors=2, shared_bytes=227 * 1024, cluster=16)


def run(plan: Plan, arrays: Sequence[Any], scale: float) -> None:
    from .kernels import kernel_for  # These import Numba, which is slow to load.
    from .simulated.machine import simulate

    assert plan.problem is not None
    scratch = np.full(plan.scratch_bytes, 0xFF, np.uint8)
    addresses = tuple(array.ctypes.data for array in arrays)
    problem = plan.problem._replace(addresses=addresses, scratch=scratch.ctypes.data, scale=scale)
    extents = [range(*byte_bounds(array)) for array in (*arrays, scratch)]
    for launch in plan.launches:
        simulate(kernel_for(launch.variant), launch, problem, extents)
