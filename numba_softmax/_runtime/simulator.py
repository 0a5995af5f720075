"""Running a call in Numba's CUDA simulator."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .._plan import Choice, Gpu, plan_for, table
from .._plan.build import Launch
from .._problem.layout import ArraySpec, Layout, dense_spec
from .._support.interrupts import uninterrupted
from .transfer import pipeline
from .transfer.bound_operation import BoundOperation, broadcast
from .transfer.chunks import staging_slot_bytes
from .transfer.packing import Packing
from .transfer.slots import Arrays, Slot, Slots

# Each simulated thread is a Python thread, so plan for a tiny GPU.
GPU = Gpu("CUDA simulator", (9, 0), sm_count=2, shared_bytes=227 * 1024, max_cluster_size=3)


def trip_for(example: BoundOperation, slots: Slots, choice: Choice) -> pipeline.Trip:
    """As `pipeline.trip_for`, but without staging where the simulator can do without."""
    through_slots = pipeline.trip_for(example, slots, choice)
    shapes = [array.shape for array in example.arrays]
    bound = example._replace(arrays=())

    def trip(slots: Slots, arrays: Arrays, scalars: Sequence[float]) -> None:
        whole = bound._replace(arrays=tuple(map(broadcast, arrays, shapes)))
        if needs_staging(whole):
            return through_slots(slots, arrays, scalars)
        addresses = [array.ctypes.data for array in arrays]
        extents = [range(*byte_bounds(array)) for array in arrays]
        return _launch(whole.layout(), choice, addresses, scalars, extents)

    return trip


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


class SimulatedSlot(Slot):
    def make_ready(self) -> None:
        self.memory = dense_spec((staging_slot_bytes(),), "uint8").on_a_cache_line()

    def start(self, packing: Packing, scalars: Sequence[float], valid_length: int) -> None:
        start = self.memory.ctypes.data
        addresses = [start + offset for offset in packing.offsets]
        extent = range(start, start + packing.output_bytes.stop)
        layout = packing.layout._replace(valid_length=valid_length)
        _launch(layout, packing.choice, addresses, scalars, [extent])

    def wait(self) -> None:
        """A launch has ended by the time that it returns."""


def new_slots() -> Slots:
    return Slots(GPU, [SimulatedSlot() for _ in range(table.TRANSFER_BUFFERS_PER_CALL)])


def needs_staging(bound: BoundOperation) -> bool:
    """Without staging, the kernels see the arrays' own strides and alignment, as on a GPU."""
    is_plain = all(array.dtype.isnative and array.flags.aligned for array in bound.arrays)
    return not (is_plain and pipeline.is_one_chunk(bound))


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
        from .._cuda.factories import kernel_for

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
