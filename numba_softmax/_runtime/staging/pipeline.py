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
from .chunks import chunks_of
from .host_call import HostCall
from .long_rows import ChunkShards, run_on_cpu
from .packing import Packing, pack


class Slot(Protocol):
    memory: NDArray[np.uint8]

    def run(self, packing: Packing, choice: Choice, chunk: HostCall) -> None:
        """Compute the outputs in `memory` from the inputs there."""


class Slots(Protocol):
    """A GPU's staging slots, or the simulator's."""

    gpu: Gpu

    def borrow(self) -> AbstractContextManager[Slot]: ...


def run(call: HostCall, slots: Slots, choice: Choice) -> None:
    if choice:  # A kernel's limits are those of the whole call, however that is cut.
        _plan(call, slots.gpu, choice)
    run_chunk = partial(_run_chunk, slots, choice)
    if is_left_to_the_cpu(call):
        return run_on_cpu(call)
    if call.operation.has_segments:
        with uninterrupted():
            return run_chunk(call)
    chunks = chunks_of(call)
    if chunks.total > 1 and isinstance(choice, Tiling):
        raise ValueError(
            f"kernel is a plan for a whole array on a GPU, but x is on the host and would go there "
            f"in {chunks.total} chunks; copy it to the GPU first"
        )
    if chunks.splits_rows:
        sharded.run(ChunkShards(call, chunks, run_chunk))
    else:
        chunks.for_each(lambda number: run_chunk(call.chunk(chunks.slices(number))))


def explain(call: HostCall, gpu: Gpu, choice: Choice) -> tuple[Plan, Gpu | None]:
    """Return the plan of the first chunk, and the GPU if there is no other chunk."""
    whole = _plan(call, gpu, choice)
    if 0 not in call.shape and is_left_to_the_cpu(call):
        return Plan("cpu", "chunks for the GPU would cut its rows or groups"), None
    if 0 in call.shape or call.operation.has_segments or (chunks := chunks_of(call)).total == 1:
        return whole, gpu
    plan = _plan(call.chunk(chunks.slices(0)), gpu, choice)
    trips = "twice, as rows span them" if chunks.splits_rows else "once"
    reason = (
        f"{plan.reason}; that is one of {chunks.total} chunks, which each go to the GPU {trips}"
    )
    return dataclasses.replace(plan, reason=reason), None


def is_left_to_the_cpu(call: HostCall) -> bool:
    """Chunks would cut ragged groups, and a selection goes back to places all over its row."""
    operation = call.operation
    if operation.has_segments:
        return sum(array.nbytes for array in call.arrays) > table.CHUNK_BYTES
    if operation.fusion.has("threshold") and operation.fusion.has("softcap"):
        # A threshold must be applied where it was found, since the two devices' tanh differ. So
        # both steps go by `x` alone, and allow for the widest options.
        x, (axis,) = call.arrays[0], call.axes
        strides = (abs(stride) for stride, size in zip(x.strides, x.shape, strict=True) if size > 1)
        has_columns = any(stride < abs(x.strides[axis]) for stride in strides)
        elements = (x.shape[axis] + 8) * (table.MIN_CHUNK_COLUMNS if has_columns else 1)
        return elements * (x.itemsize + 10) > table.CHUNK_BYTES
    return operation.selects and chunks_of(call).splits_rows


def _plan(call: HostCall, gpu: Gpu, choice: Choice) -> Plan:
    return plan_for(pack(call).layout, gpu, choice)


def _run_chunk(slots: Slots, choice: Choice, chunk: HostCall) -> None:
    packing = pack(chunk)
    with slots.borrow() as slot:
        for operand, index, spec, offset in packing.inputs:
            spec.array(slot.memory, offset)[...] = chunk.arrays[operand][index]
        slot.run(packing, choice, chunk)
        for operand, index, spec, offset in packing.outputs:
            chunk.arrays[operand][index] = spec.array(slot.memory, offset)
