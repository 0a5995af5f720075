"""Rows that span several chunks. The chunks are then the shards of `sharded.py`.

Each chunk goes to the GPU once to be reduced to states. The states are few, so the CPU merges them.
A result with one value for each row, such as `logsumexp`'s, is then computed on the CPU too. For a
result with a value for each element, each chunk goes to the GPU a second time.
"""

from collections.abc import Callable, Iterable, Sequence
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

# Computes the outputs of each operation that it is given, and returns when all are done.
ChunkRunner = Callable[[Iterable[BoundOperation]], None]


class ChunkShards(NamedTuple):
    """A step's chunks as `sharded.Shards`. The results are written into the step's own arrays."""

    bound: BoundOperation
    chunks: Chunks
    on_gpu: ChunkRunner
    on_cpu: ChunkRunner

    @property
    def axes(self) -> tuple[int, ...]:
        return self.bound.axes

    def map_partial(self) -> NDArray[Any]:
        bound = self.bound
        if bound.operation.fusion.has("targets") and not bound.operation.is_read_only:
            # A target is an index in the whole row, but a kernel would count from its chunk.
            raise ValueError(
                f"{bound.operation.name} takes targets, so its rows must fit in a chunk on their "
                'way through the GPU; pass device="cpu"'
            )
        shape = [self.chunks.counts[a] if a in self.axes else n for a, n in enumerate(bound.shape)]
        states = np.empty((bound.operation.sizes.state, *shape), bound.layout().acc_dtype)

        def partial_step(number: int) -> BoundOperation:
            slices, position = self.chunks.slices(number), self.chunks.position(number)
            # The chunk's states go to its own rows, at its own index along each reduced axis.
            place = [
                slice(n, n + 1) if a in self.axes else slices[a] for a, n in enumerate(position)
            ]
            chunk = bound.chunk(slices)
            return _step(chunk, states[:, *place], "partial", chunk.inputs, chunk.options)

        self.on_gpu(map(partial_step, range(self.chunks.total)))
        return states

    def map_merge(self, states: NDArray[Any]) -> NDArray[Any]:
        shape = [1 if axis in self.axes else size for axis, size in enumerate(self.bound.shape)]
        merged = np.empty((len(states), *shape), np.float64)
        options = sharded.merge_options(self.bound.options)
        self.on_cpu([_step(self.bound, merged, "merge", list(states), options)])
        return merged

    def map_apply(self, states: NDArray[Any]) -> None:
        def apply_step(slices: Slices) -> BoundOperation:
            chunk = self.bound.chunk(slices)
            options = sharded.apply_options(chunk.options, sliced(states, (slice(None), *slices)))
            return _step(chunk, chunk.outputs, "apply", chunk.inputs, options)

        if self.bound.operation.is_read_only:
            self.on_cpu([apply_step(tuple(slice(0, size) for size in self.bound.shape))])
        else:
            self.on_gpu(map(apply_step, map(self.chunks.slices, range(self.chunks.total))))


def _step(
    bound: BoundOperation, outputs: Any, mode: Mode, inputs: Sequence[Any], options: Options
) -> BoundOperation:
    """Return the operation of `bound` in another mode, with these operands."""
    # A state's fields may depend on which row outputs the call has, so every mode is told of them.
    fusion, option_arrays, scalars = split(options, bound.operation.extra_outputs)
    operation = fused_operation(bound.operation.name, fusion, mode)
    arrays = (*inputs, outputs[0], *option_arrays, *outputs[1:])
    return BoundOperation(operation, arrays, bound.axes, scalars, bound.valid_length)


def run_on_cpu(steps: Iterable[BoundOperation]) -> None:
    """The `ChunkRunner` for the CPU."""
    for bound in steps:
        with uninterrupted():
            from ..._cpu.program import program_for

            program = program_for(
                bound.layout(), bound.swapped, threads.available(), in_place=False
            )
        program.compute(bound.arrays, bound.scalars)
