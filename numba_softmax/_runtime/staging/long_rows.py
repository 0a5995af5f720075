"""Rows that span chunks, as the shards of `sharded.py`.

Each chunk goes to the GPU once for its states, and again for its results. The states are few, so
the CPU merges them, and computes any results that have one value for each row.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._operations.fused import fused_operation
from ..._operations.fusion import split
from ..._operations.modes import Mode
from ..._options.table import Options
from ..._support import threads
from ..._support.interrupts import uninterrupted
from .. import sharded
from .bound_operation import BoundOperation, Slices, sliced
from .chunks import Chunks

Runner = Callable[[BoundOperation], None]


class ChunkShards(NamedTuple):
    bound: BoundOperation
    chunks: Chunks
    run_on_gpu: Runner
    run_on_cpu: Runner

    @property
    def axes(self) -> tuple[int, ...]:
        return self.bound.axes

    def map_partial(self) -> NDArray[Any]:
        bound = self.bound
        if bound.operation.fusion.has("targets") and not bound.operation.per_row:
            raise ValueError(  # A kernel would look for the target within each chunk.
                f"{bound.operation.name} takes targets, so its rows must fit in a chunk on their "
                'way through the GPU; pass device="cpu"'
            )
        acc_dtype = bound.layout().acc_dtype
        shape = [self.chunks.counts[a] if a in self.axes else n for a, n in enumerate(bound.shape)]
        states = np.empty((bound.operation.sizes.state, *shape), acc_dtype)

        def reduce_chunk(number: int) -> None:
            slices = self.chunks.slices(number)
            position = self.chunks.position(number)
            place = [
                slice(n, n + 1) if a in self.axes else slices[a] for a, n in enumerate(position)
            ]
            chunk = bound.chunk(slices)
            compute = partial(_compute, self.run_on_gpu, chunk)
            of_chunk = sharded.partial(compute, chunk.inputs, chunk.options, acc_dtype)
            states[(slice(None), *place)] = of_chunk

        self.chunks.for_each(reduce_chunk)
        return states

    def map_merge(self, states: NDArray[Any]) -> NDArray[Any]:
        compute = partial(_compute, self.run_on_cpu, self.bound)
        return sharded.merge(compute, states, self.bound.options)

    def map_apply(self, states: NDArray[Any]) -> None:
        def apply(runner: Runner, slices: Slices) -> None:
            chunk = self.bound.chunk(slices)
            of_chunk = sliced(states, (slice(None), *slices))
            sharded.apply(partial(_compute, runner, chunk), chunk.inputs, chunk.options, of_chunk)

        if self.bound.operation.per_row:
            apply(self.run_on_cpu, tuple(slice(0, size) for size in self.bound.shape))
        else:
            self.chunks.for_each(lambda number: apply(self.run_on_gpu, self.chunks.slices(number)))


def _compute(
    runner: Runner,
    bound: BoundOperation,
    mode: Mode,
    inputs: Sequence[NDArray[Any]],
    options: Options,
    dtype: str | None,
) -> Sequence[NDArray[Any]]:
    """A `sharded.Compute`, which writes the call's own outputs or else new states."""
    # The state may depend on which row outputs the call has, so every mode is told of them.
    fusion, option_arrays, scalars = split(options, bound.operation.extra_outputs)
    operation = fused_operation(bound.operation.name, fusion, mode)
    if mode == "apply":
        outputs = bound.outputs
    else:
        shape = [1 if axis in bound.axes else size for axis, size in enumerate(bound.shape)]
        outputs = tuple(np.empty(shape, dtype) for _ in operation.row_outputs)
    arrays = (*inputs, outputs[0], *option_arrays, *outputs[1:])
    runner(BoundOperation(operation, arrays, bound.axes, scalars, bound.valid_length))
    return outputs


def run_on_cpu(bound: BoundOperation) -> None:
    with uninterrupted():
        from ..._cpu.program import program_for

        program = program_for(bound.layout(), bound.swapped, threads.available(), in_place=False)
    program.compute(bound.arrays, bound.scalars)
