"""Running a call in Numba's CUDA simulator."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .._plan import Choice, Gpu, Plan, plan_for
from .._plan.build import Launch
from .._problem.layout import ArraySpec, Layout, dense_spec
from .._support.interrupts import uninterrupted
from .staging import pipeline
from .staging.bound_operation import BoundOperation
from .staging.chunks import chunks_of, staging_slot_bytes
from .staging.packing import Packing

# Each simulated thread is a Python thread, so plan for a tiny GPU.
GPU = Gpu("CUDA simulator", (9, 0), sm_count=2, shared_bytes=227 * 1024, max_cluster_size=3)


def simulate(bound: BoundOperation, choice: Choice) -> None:
    if _needs_staging(bound):
        pipeline.run_through_slots(bound, SimulatedSlots(), choice)
    else:
        addresses = [array.ctypes.data for array in bound.arrays]
        extents = [range(*byte_bounds(array)) for array in bound.arrays]
        _launch(bound.layout(), choice, addresses, bound.scalars, extents)


def explain(bound: BoundOperation, choice: Choice) -> tuple[Plan, Gpu | None]:
    if 0 not in bound.shape and _needs_staging(bound):
        return pipeline.explain(bound, GPU, choice)
    return plan_for(bound.layout(), GPU, choice), GPU


def starter(layout: Layout, choice: Choice, specs: Sequence[ArraySpec]) -> Callable[..., None]:
    """Return what launches a call on the simulator's device arrays, as a GPU's `Launcher` does."""
    plan_for(layout, GPU, choice)  # A refusal must come before any step has run.

    def start(addresses: Sequence[int], scratch: int, scalars: Sequence[float], _: int) -> None:
        bounds = [spec.extent for spec in specs]
        extents = [
            range(at + low, at + high) for at, (low, high) in zip(addresses, bounds, strict=True)
        ]
        _launch(layout, choice, addresses, scalars, extents)

    return start


class SimulatedSlot:
    def __init__(self) -> None:
        self.memory = dense_spec((staging_slot_bytes(),), "uint8").on_a_cache_line()

    def compute_chunk(self, packing: Packing, choice: Choice, chunk: BoundOperation) -> None:
        start = self.memory.ctypes.data
        addresses = [start + offset for offset in packing.offsets]
        extent = range(start, start + packing.output_bytes.stop)
        layout = packing.layout._replace(valid_length=chunk.valid_length)
        _launch(layout, choice, addresses, chunk.scalars, [extent])


class SimulatedSlots:
    gpu = GPU

    def borrow(self) -> AbstractContextManager[SimulatedSlot]:
        return nullcontext(SimulatedSlot())


def _needs_staging(bound: BoundOperation) -> bool:
    """Whether the call has to go through staging slots.

    Without staging, the kernels see the arrays' own strides and alignment, as they do on a GPU.
    """
    is_plain = all(array.dtype.isnative and array.flags.aligned for array in bound.arrays)
    return not is_plain or chunks_of(bound).total > 1 or pipeline.is_left_to_the_cpu(bound)


def _launch(
    layout: Layout,
    choice: Choice,
    addresses: Sequence[int],
    scalars: Sequence[float],
    extents: Sequence[range],
) -> None:
    plan = plan_for(layout, GPU, choice)
    with uninterrupted():  # These modules import Numba, which is slow to load.
        from .._cuda.arch.simulator import machine
        from .._cuda.kernels import kernel_for

        kernels = [kernel_for(launch.config) for launch in plan.launches]
    assert plan.params is not None
    scratch = np.full(plan.scratch_bytes, 0xFF, np.uint8)
    params = plan.params._replace(
        scratch=scratch.ctypes.data, scalars=tuple(scalars), addresses=tuple(addresses)
    )
    for launch, kernel in zip(plan.launches, kernels, strict=True):
        machine.launch(
            partial(kernel, params),
            machine.Dim(*launch.grid),
            machine.Dim(launch.block_size),
            blocks_at_once=_blocks_at_once(launch),
            shared_bytes=launch.shared_bytes,
            extents=[*extents, range(*byte_bounds(scratch))],
        )


def _blocks_at_once(launch: Launch) -> int:
    if launch.config.is_cooperative:
        return math.prod(launch.grid)
    return launch.grid[1] if launch.config.scope == "cluster" else 1
