"""Running a plan on host arrays in Numba's CUDA simulator."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .. import _pipeline
from .._layout import VECTOR_BYTES, Form, Layout, dense_form
from .._pipeline import chunks
from .._pipeline.packing import Packing
from .._pipeline.work import Work
from .._plan import Gpu, Plan, plan_for
from .._plan.variant import LINE
from .._types import SIZES

# Each simulated thread is a Python thread, so plan for a tiny GPU.
GPU = Gpu("CUDA simulator", (9, 0), processors=2, shared_bytes=227 * 1024, cluster=3)


def empty(form: Form) -> Any:
    """Return a new array that starts on a cache line, as a GPU's do: the order of sums follows."""
    line = LINE * VECTOR_BYTES
    memory = np.empty(math.prod(form.shape) * SIZES[form.dtype] + line, np.uint8)
    return form.array(memory, -memory.ctypes.data % line)


def run(work: Work, kernel: str | None) -> None:
    if _can_be_in_place(work):
        extents = [range(*byte_bounds(array)) for array in work.arrays]
        _launch(work.layout(), kernel, [a.ctypes.data for a in work.arrays], work.scalars, extents)
    else:
        _pipeline.run(work, Lanes(), kernel)


def explain(work: Work, kernel: str | None) -> Plan:
    if 0 in work.shape or _can_be_in_place(work):
        return plan_for(work.layout(), GPU, kernel)
    return _pipeline.explain(work, GPU, kernel)


class Lanes:
    gpu = GPU

    def borrow(self) -> AbstractContextManager["Lane"]:
        return nullcontext(Lane())


class Lane:
    def __init__(self) -> None:
        self.memory = empty(dense_form((chunks.LANE_BYTES + chunks.SPARE_BYTES,), "uint8"))

    def run(
        self,
        packing: Packing,
        kernel: str | None,
        scalars: Sequence[float],
        constants: Sequence[int],
    ) -> None:
        start, layout = self.memory.ctypes.data, packing.layout._replace(constants=tuple(constants))
        addresses = [start + offset for offset in packing.offsets]
        _launch(layout, kernel, addresses, scalars, [range(start, start + packing.written.stop)])


def _can_be_in_place(work: Work) -> bool:
    """Then the kernels meet the arrays' own strides and alignment, as they would a GPU array's."""
    is_plain = all(array.dtype.isnative and array.flags.aligned for array in work.arrays)
    return is_plain and chunks.chunks_of(work).total == 1


def _launch(
    layout: Layout,
    kernel: str | None,
    addresses: Sequence[int],
    scalars: Sequence[float],
    extents: Sequence[range],
) -> None:
    from .kernels import kernel_for  # These import Numba, which is slow to load.
    from .simulated.machine import simulate

    plan = plan_for(layout, GPU, kernel)
    assert plan.problem is not None
    scratch = np.full(plan.scratch_bytes, 0xFF, np.uint8)
    problem = plan.problem._replace(
        scratch=scratch.ctypes.data,
        scalars=tuple(scalars),
        addresses=(*addresses, *layout.constants),
    )
    for launch in plan.launches:
        simulate(
            kernel_for(launch.variant), launch, problem, [*extents, range(*byte_bounds(scratch))]
        )
