"""Running a call on host arrays in Numba's CUDA simulator."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from .._plan import Gpu, Plan, plan_for
from .._plan.build import Launch
from .._plan.config import VECTORS_PER_CACHE_LINE
from .._problem.layout import VECTOR_BYTES, ArraySpec, Layout, dense_spec
from .._support.dtypes import SIZES
from .._support.interrupts import uninterrupted
from .staging import pipeline
from .staging.chunks import chunks_of, staging_slot_bytes
from .staging.host_call import HostCall
from .staging.packing import Packing

# Each simulated thread is a Python thread, so plan for a tiny GPU.
GPU = Gpu("CUDA simulator", (9, 0), sm_count=2, shared_bytes=227 * 1024, max_cluster_size=3)


def empty(spec: ArraySpec) -> NDArray[Any]:
    """Return a new array that starts on a cache line, as a GPU's do, so that sums repeat."""
    cache_line = VECTORS_PER_CACHE_LINE * VECTOR_BYTES
    memory = np.empty(math.prod(spec.shape) * SIZES[spec.dtype] + cache_line, np.uint8)
    return spec.array(memory, -memory.ctypes.data % cache_line)


def run(call: HostCall, kernel: str | None) -> None:
    if _needs_staging(call):
        pipeline.run(call, SimulatedSlots(), kernel)
    else:
        addresses = [array.ctypes.data for array in call.arrays]
        extents = [range(*byte_bounds(array)) for array in call.arrays]
        _launch(call.layout(), kernel, addresses, call.scalars, extents)


def explain(call: HostCall, kernel: str | None) -> Plan:
    if 0 not in call.shape and _needs_staging(call):
        return pipeline.explain(call, GPU, kernel)
    return plan_for(call.layout(), GPU, kernel)


class SimulatedSlot:
    def __init__(self) -> None:
        self.memory = empty(dense_spec((staging_slot_bytes(),), "uint8"))

    def run(self, packing: Packing, kernel: str | None, chunk: HostCall) -> None:
        start = self.memory.ctypes.data
        addresses = [start + offset for offset in packing.offsets]
        extent = range(start, start + packing.output_bytes.stop)
        layout = packing.layout._replace(valid_length=chunk.valid_length)
        _launch(layout, kernel, addresses, chunk.scalars, [extent])


class SimulatedSlots:
    gpu = GPU

    def borrow(self) -> AbstractContextManager[SimulatedSlot]:
        return nullcontext(SimulatedSlot())


def _needs_staging(call: HostCall) -> bool:
    """If not, the kernels see the arrays' own strides and alignment, as they do on a GPU."""
    is_plain = all(array.dtype.isnative and array.flags.aligned for array in call.arrays)
    return not is_plain or chunks_of(call).total > 1


def _launch(
    layout: Layout,
    kernel: str | None,
    addresses: Sequence[int],
    scalars: Sequence[float],
    extents: Sequence[range],
) -> None:
    with uninterrupted():  # These import Numba, which is slow to load.
        from .._cuda.arch.simulator import machine
        from .._cuda.kernels import kernel_for

    plan = plan_for(layout, GPU, kernel)
    assert plan.params is not None
    scratch = np.full(plan.scratch_bytes, 0xFF, np.uint8)
    params = plan.params._replace(
        scratch=scratch.ctypes.data, scalars=tuple(scalars), addresses=tuple(addresses)
    )
    for launch in plan.launches:
        machine.launch(
            partial(kernel_for(launch.config), params),
            machine.Dim(*launch.grid),
            machine.Dim(launch.block_size),
            blocks_at_once=_blocks_at_once(launch),
            shared_bytes=launch.shared_bytes,
            extents=[*extents, range(*byte_bounds(scratch))],
        )


def _blocks_at_once(launch: Launch) -> int:
    if launch.is_cooperative:
        return math.prod(launch.grid)
    return launch.grid[1] if launch.config.scope == "cluster" else 1
