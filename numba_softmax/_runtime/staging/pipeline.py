"""Taking a call's chunks through the GPU, on several threads.

A *staging slot* is a pinned buffer, a GPU buffer and a stream. A thread borrows one and takes a
chunk all the way through: copy in, upload, kernel, download, copy out. With several threads doing
so, all five overlap. The copies also make any layout and byte order plain.
"""

import dataclasses
from contextlib import AbstractContextManager
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ..._plan import Choice, Gpu, Plan, plan_for, table
from ..._plan.build import Tiling
from ..._support.interrupts import uninterrupted
from .. import sharded
from .bound_operation import BoundOperation
from .chunks import chunks_of
from .long_rows import ChunkShards, Runner, run_on_cpu
from .packing import Packing, pack


class Slot(Protocol):
    memory: NDArray[np.uint8]

    def compute_chunk(self, packing: Packing, choice: Choice, chunk: BoundOperation) -> None:
        """Compute the outputs in `memory` from the inputs there."""


class Slots(Protocol):
    """A GPU's staging slots, or the simulator's."""

    gpu: Gpu

    def borrow(self) -> AbstractContextManager[Slot]: ...


def run_through_slots(bound: BoundOperation, slots: Slots, choice: Choice) -> None:
    if choice:  # Check a chosen kernel's limits against the whole call, not a chunk.
        _plan(bound, slots.gpu, choice)
    run_in_chunks(bound, choice, partial(_run_chunk, slots, choice), run_on_cpu)


def run_in_chunks(
    bound: BoundOperation, choice: Choice, run_chunk: Runner, run_on_cpu: Runner
) -> None:
    """Cut a call into chunks for the GPU, and into whatever work on them is left to the CPU."""
    if is_left_to_the_cpu(bound):
        return run_on_cpu(bound)
    if bound.operation.has_segments:
        with uninterrupted():
            return run_chunk(bound)
    chunks = chunks_of(bound)
    if chunks.total > 1 and isinstance(choice, Tiling):
        raise ValueError(
            f"kernel is a plan for a whole array on a GPU, but x is on the host and would go there "
            f"in {chunks.total} chunks; copy it to the GPU first"
        )
    if chunks.splits_rows:
        sharded.run(ChunkShards(bound, chunks, run_chunk, run_on_cpu))
    else:
        chunks.for_each(lambda number: run_chunk(bound.chunk(chunks.slices(number))))


def explain(bound: BoundOperation, gpu: Gpu, choice: Choice) -> tuple[Plan, Gpu | None]:
    """Return the plan of the first chunk, and the GPU if there is no other chunk."""
    whole = _plan(bound, gpu, choice)
    if 0 not in bound.shape and is_left_to_the_cpu(bound):
        return Plan("cpu", "chunks for the GPU would cut its rows or segments"), None
    if 0 in bound.shape or bound.operation.has_segments or (chunks := chunks_of(bound)).total == 1:
        return whole, gpu
    plan = _plan(bound.chunk(chunks.slices(0)), gpu, choice)
    trips = "twice, as rows span them" if chunks.splits_rows else "once"
    reason = (
        f"{plan.reason}; that is one of {chunks.total} chunks, which each go to the GPU {trips}"
    )
    return dataclasses.replace(plan, reason=reason), None


def is_left_to_the_cpu(bound: BoundOperation) -> bool:
    """Whether the call needs whole rows that do not fit in a chunk, and so runs on the CPU.

    Chunks would cut segments apart, and a selection goes back to places all over its row.
    """
    operation = bound.operation
    if operation.has_segments:
        return sum(array.nbytes for array in bound.arrays) > table.CHUNK_BYTES
    fusion = operation.fusion
    finds_or_applies_threshold = "threshold" in fusion.row_outputs or fusion.has("threshold")
    if finds_or_applies_threshold and fusion.has("softcap"):
        # A threshold must be applied on the device that found it, since the two devices' tanh
        # differ. So both steps decide by `x` alone, and leave room for the widest options.
        x, (axis,) = bound.arrays[0], bound.axes
        strides = (abs(stride) for stride, size in zip(x.strides, x.shape, strict=True) if size > 1)
        has_columns = any(stride < abs(x.strides[axis]) for stride in strides)
        elements = (x.shape[axis] + 8) * (table.MIN_CHUNK_COLUMNS if has_columns else 1)
        return elements * (x.itemsize + 10) > table.CHUNK_BYTES
    return operation.selects and chunks_of(bound).splits_rows


def _plan(bound: BoundOperation, gpu: Gpu, choice: Choice) -> Plan:
    return plan_for(pack(bound).layout, gpu, choice)


def _run_chunk(slots: Slots, choice: Choice, chunk: BoundOperation) -> None:
    packing = pack(chunk)
    with slots.borrow() as slot:
        for operand, index, spec, offset in packing.inputs:
            spec.array(slot.memory, offset)[...] = chunk.arrays[operand][index]
        slot.compute_chunk(packing, choice, chunk)
        for operand, index, spec, offset in packing.outputs:
            chunk.arrays[operand][index] = spec.array(slot.memory, offset)
