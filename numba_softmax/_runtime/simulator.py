"""Running a step in Numba's CUDA simulator, with the same planner and kernels as on a GPU.

`trip_for` serves host arrays, and `starter` the simulator's own device arrays. Both end in
`_launch`. The kernels work with raw addresses, which here are those of host memory. So each launch
is also given *extents*: the ranges of addresses that the simulator lets it touch.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .._plan import Choice, Gpu, plan_for
from .._plan.build import Launch
from .._problem.layout import ArraySpec, Layout, dense_spec
from .._support.interrupts import uninterrupted
from . import table
from .transfer import pipeline
from .transfer.bound_operation import BoundOperation, broadcast
from .transfer.buffers import Arrays, BufferPool, TransferBuffer
from .transfer.chunks import transfer_buffer_bytes
from .transfer.packing import Packing

# Each simulated thread is a Python thread, so plan for a tiny GPU.
GPU = Gpu("CUDA simulator", (9, 0), sm_count=2, shared_bytes=227 * 1024, max_cluster_size=3)


def trip_for(example: BoundOperation, buffers: BufferPool, choice: Choice) -> pipeline.Trip:
    """Like `pipeline.trip_for`, but the kernels work on the arrays themselves where they can."""
    through_buffers = pipeline.trip_for(example, buffers, choice)
    shapes = [array.shape for array in example.arrays]
    bound = example._replace(arrays=())  # The trip is cached, and must keep no array alive.

    def trip(buffers: BufferPool, arrays: Arrays, scalars: Sequence[float]) -> None:
        whole = bound._replace(arrays=tuple(map(broadcast, arrays, shapes)))
        if needs_transfer(whole):
            return through_buffers(buffers, arrays, scalars)
        addresses = [array.ctypes.data for array in arrays]
        extents = [range(*byte_bounds(array)) for array in arrays]
        return _launch(whole.layout(), choice, addresses, scalars, extents)

    return trip


def starter(layout: Layout, choice: Choice, specs: Sequence[ArraySpec]) -> Callable[..., None]:
    """Return the simulator's stand-in for `Launcher.start`. `specs` has one for each address."""
    plan_for(layout, GPU, choice)  # As a `Launcher` would, refuse now what cannot be planned.

    def start(addresses: Sequence[int], scratch: int, scalars: Sequence[float], _: int) -> None:
        bounds = [spec.extent for spec in specs]
        extents = [
            range(at + low, at + high) for at, (low, high) in zip(addresses, bounds, strict=True)
        ]
        _launch(layout, choice, addresses, scalars, extents)

    return start


class SimulatedTransferBuffer(TransferBuffer):
    """Ordinary host memory, which the simulated kernels read and write directly."""

    def make_ready(self) -> None:
        self.memory = dense_spec((transfer_buffer_bytes(),), "uint8").on_a_cache_line()

    def start(self, packing: Packing, scalars: Sequence[float], valid_length: int) -> None:
        start = self.memory.ctypes.data
        addresses = [start + offset for offset in packing.offsets]
        extent = range(start, start + packing.output_bytes.stop)
        layout = packing.layout._replace(valid_length=valid_length)
        _launch(layout, packing.choice, addresses, scalars, [extent])

    def wait(self) -> None:
        """A launch has ended by the time that it returns."""


def new_buffers() -> BufferPool:
    return BufferPool(
        GPU, [SimulatedTransferBuffer() for _ in range(table.TRANSFER_BUFFERS_PER_CALL)]
    )


def needs_transfer(bound: BoundOperation) -> bool:
    """Return whether a step has to go through transfer buffers.

    Most steps need not. Their kernels then meet the arrays' own strides and alignment, as they
    would for arrays on a GPU, so that the simulator tests that code too.
    """
    is_plain = all(array.dtype.isnative and array.flags.aligned for array in bound.arrays)
    return not (is_plain and pipeline.is_one_chunk(bound))


def _launch(
    layout: Layout,
    choice: Choice,
    addresses: Sequence[int],
    scalars: Sequence[float],
    extents: Sequence[range],
) -> None:
    """Plan a step, and run its kernels to their end."""
    plan = plan_for(layout, GPU, choice)
    with uninterrupted():  # These modules import Numba, which is slow to load.
        from .._cuda.arch.simulator import machine
        from .._cuda.factories import kernel_for

        kernels = [kernel_for(launch.config) for launch in plan.launches]
    assert plan.params is not None
    # Bytes of 0xFF are NaN as floats, which exposes a kernel that reads scratch before writing it.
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
    """Return how many blocks must run together, because they wait for each other."""
    if launch.config.is_cooperative:
        return math.prod(launch.grid)
    return launch.grid[1] if launch.config.scope == "cluster" else 1
