"""Taking a call through the GPU, in chunks that each fit in a staging slot.

A chunk is copied into a slot's pinned buffer, uploaded, computed, downloaded and copied out. The
caller's thread does the first and the last of those, with the help of the CPU path's threads. It
takes a few slots in turn, so that the GPU has the other chunks meanwhile.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import cycle

from ..._plan import Choice, plan_for, table
from ..._plan.build import Tiling
from ..._support.interrupts import uninterrupted
from .. import sharded
from .bound_operation import BoundOperation, broadcast
from .chunks import chunks_of
from .long_rows import ChunkRunner, ChunkShards, run_on_cpu
from .packing import pack
from .slots import Arrays, Slots

Trip = Callable[[Slots, Arrays, Sequence[float]], None]


def trip_for(example: BoundOperation, slots: Slots, choice: Choice) -> Trip:
    """Return the function that makes any call like `example`, from its arrays and scalars.

    The arrays must have the rank of the example's, and need not have been broadcast.
    """
    operation, axes, valid_length = example.operation, example.axes, example.valid_length
    shapes = [array.shape for array in example.arrays]
    packing = pack(example, choice)
    if choice:  # Check a chosen kernel's limits against the whole call, and not against a chunk.
        plan_for(packing.layout, slots.gpu, choice)

    def in_one_chunk(slots: Slots, arrays: Arrays, scalars: Sequence[float]) -> None:
        slot = slots.idle()
        with slot.lock:
            slot.send(packing, arrays, scalars, valid_length)
            slot.receive(packing, arrays)

    def in_chunks(slots: Slots, arrays: Arrays, scalars: Sequence[float]) -> None:
        whole = tuple(map(broadcast, arrays, shapes))
        bound = BoundOperation(operation, whole, axes, scalars, valid_length)
        run_in_chunks(bound, choice, partial(_through_slots, slots, choice), run_on_cpu)

    return in_one_chunk if is_one_chunk(example) else in_chunks


def is_one_chunk(bound: BoundOperation) -> bool:
    if is_left_to_the_cpu(bound):
        return False
    return bound.operation.has_segments or chunks_of(bound).total == 1


def run_in_chunks(
    bound: BoundOperation, choice: Choice, on_gpu: ChunkRunner, on_cpu: ChunkRunner
) -> None:
    """Cut a call into chunks for the GPU, and into whatever work on them is left to the CPU."""
    if is_left_to_the_cpu(bound):
        return on_cpu([bound])
    if is_one_chunk(bound):
        return on_gpu([bound])
    chunks = chunks_of(bound)
    if isinstance(choice, Tiling):
        raise ValueError(
            f"kernel is a plan for a whole array on a GPU, but x is on the host and would go there "
            f"in {chunks.total} chunks; copy it to the GPU first"
        )
    if chunks.splits_rows:
        return sharded.run(ChunkShards(bound, chunks, on_gpu, on_cpu))
    return on_gpu(bound.chunk(chunks.slices(number)) for number in range(chunks.total))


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


def _through_slots(slots: Slots, choice: Choice, chunks: Iterable[BoundOperation]) -> None:
    """A signal's handler runs once the chunks under way are done, and may let the rest go on."""
    waiting = iter(chunks)
    chunk = next(waiting, None)
    while chunk:
        own = [slots.idle()]
        with uninterrupted() as signals, own[0].lock, ExitStack() as locks:
            for slot in slots.all:  # A call waits for one slot only, or two could block each other.
                if len(own) < table.TRANSFER_BUFFERS_PER_CALL and slot.lock.acquire(blocking=False):
                    locks.callback(slot.lock.release)
                    own.append(slot)
            under_way: deque[Callable[[], None]] = deque()
            for slot in cycle(own):
                packing = pack(chunk, choice)
                slot.send(packing, chunk.arrays, chunk.scalars, chunk.valid_length)
                under_way.append(partial(slot.receive, packing, chunk.arrays))
                if not (chunk := next(waiting, None)) or signals:
                    break
                if len(under_way) == len(own):
                    under_way.popleft()()
            for receive in under_way:
                receive()
