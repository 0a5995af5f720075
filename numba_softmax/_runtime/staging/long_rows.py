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
from ..._operations.modes import Mode
from ..._problem.options import Options, split
from ..._support import threads
from ..._support.interrupts import uninterrupted
from .. import sharded
from .chunks import Chunks
from .host_call import HostCall, Slices, sliced

Runner = Callable[[HostCall], None]


class ChunkShards(NamedTuple):
    call: HostCall
    chunks: Chunks
    run_on_gpu: Runner

    @property
    def axes(self) -> tuple[int, ...]:
        return self.call.axes

    def map_partial(self) -> NDArray[Any]:
        call = self.call
        if call.operation.fusion.has("targets") and not call.operation.per_row:
            raise ValueError(  # A kernel would look for the target within each chunk.
                f"{call.operation.name} takes targets, so its rows must fit in a chunk on their "
                'way through the GPU; pass device="cpu"'
            )
        acc_dtype = call.layout().acc_dtype
        shape = [self.chunks.counts[a] if a in self.axes else n for a, n in enumerate(call.shape)]
        states = np.empty((call.operation.sizes.state, *shape), acc_dtype)

        def reduce_chunk(number: int) -> None:
            slices = self.chunks.slices(number)
            position = self.chunks.position(number)
            place = [
                slice(n, n + 1) if a in self.axes else slices[a] for a, n in enumerate(position)
            ]
            chunk = call.chunk(slices)
            compute = partial(_compute, self.run_on_gpu, chunk)
            of_chunk = sharded.partial(compute, chunk.inputs, chunk.options, acc_dtype)
            states[(slice(None), *place)] = of_chunk

        self.chunks.for_each(reduce_chunk)
        return states

    def map_merge(self, states: NDArray[Any]) -> NDArray[Any]:
        return sharded.merge(partial(_compute, run_on_cpu, self.call), states, self.call.options)

    def map_apply(self, states: NDArray[Any]) -> None:
        def apply(run: Runner, slices: Slices) -> None:
            chunk = self.call.chunk(slices)
            of_chunk = sliced(states, (slice(None), *slices))
            sharded.apply(partial(_compute, run, chunk), chunk.inputs, chunk.options, of_chunk)

        if self.call.operation.per_row:
            apply(run_on_cpu, tuple(slice(0, size) for size in self.call.shape))
        else:
            self.chunks.for_each(lambda number: apply(self.run_on_gpu, self.chunks.slices(number)))


def _compute(
    run: Runner,
    call: HostCall,
    mode: Mode,
    inputs: Sequence[NDArray[Any]],
    options: Options,
    dtype: str | None,
) -> Sequence[NDArray[Any]]:
    """A `sharded.Compute`, which writes the call's own outputs or else new states."""
    # The state may depend on which row outputs the call has, so every mode is told of them.
    fusion, option_arrays, scalars = split(options, call.operation.extra_outputs)
    operation = fused_operation(call.operation.name, fusion, mode)
    if mode == "apply":
        outputs = call.outputs
    else:
        shape = [1 if axis in call.axes else size for axis, size in enumerate(call.shape)]
        outputs = tuple(np.empty(shape, dtype) for _ in operation.row_outputs)
    arrays = (*inputs, outputs[0], *option_arrays, *outputs[1:])
    run(HostCall(operation, arrays, call.axes, scalars, call.valid_length))
    return outputs


def run_on_cpu(call: HostCall) -> None:
    swapped = tuple(not array.dtype.isnative for array in call.arrays)
    with uninterrupted():
        from ..._cpu.program import program_for

        program = program_for(call.layout(), swapped, threads.available(), in_place=False)
    program.run(call.arrays, call.scalars)
