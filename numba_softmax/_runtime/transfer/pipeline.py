"""A *trip*: taking a step on host arrays through the GPU, in chunks that fit a transfer buffer.

A chunk is copied into a buffer's pinned memory, uploaded, computed, downloaded and copied out. The
caller's thread does the first and the last of those, with the help of the CPU path's threads. It
uses a few buffers in turn, so the GPU works on other chunks while it fills or empties one:

    caller:   fill 0  fill 1  fill 2  fill 3  empty 0  fill 4  empty 1  fill 5  ...
    GPU:              chunk 0 chunk 1 chunk 2 chunk 3          chunk 4          ...

Selections and ragged groups limit where a step can be cut, so this file tests their flags.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import cycle

from ..._plan import Choice, plan_for
from ..._plan.build import Tiling
from ..._support.interrupts import uninterrupted
from .. import sharded, table
from .bound_operation import BoundOperation, broadcast
from .buffers import Arrays, BufferPool
from .chunks import chunks_of
from .long_rows import ChunkRunner, ChunkShards, run_on_cpu
from .packing import pack

# `trip(buffers, operands, scalars)` computes the outputs among the operands, and waits for them.
Trip = Callable[[BufferPool, Arrays, Sequence[float]], None]

# The most room that the operands other than `x` can take, in a step that finds a threshold.
_MAX_OPTION_BYTES = 10  # For each element: a float64 `bias`, a `where` and an `np.ma` mask.
_SPARE_ELEMENTS = 8  # Added to a row's length, as room for the operands with one value for a row.


def trip_for(example: BoundOperation, buffers: BufferPool, choice: Choice) -> Trip:
    """Return the trip for steps with the operation, shapes, strides and types of `example`.

    The trip's arrays must have the same rank as the example's. It broadcasts them itself.
    """
    operation, axes, valid_length = example.operation, example.axes, example.valid_length
    shapes = [array.shape for array in example.arrays]
    packing = pack(example, choice)
    if choice:  # Refuse a forced kernel that cannot serve the whole step, whatever its chunks.
        plan_for(packing.layout, buffers.gpu, choice)

    def in_one_chunk(buffers: BufferPool, arrays: Arrays, scalars: Sequence[float]) -> None:
        buffer = buffers.idle()
        with buffer.lock:
            buffer.send(packing, arrays, scalars, valid_length)
            buffer.receive(packing, arrays)

    def in_chunks(buffers: BufferPool, arrays: Arrays, scalars: Sequence[float]) -> None:
        whole = tuple(map(broadcast, arrays, shapes))
        bound = BoundOperation(operation, whole, axes, scalars, valid_length)
        run_in_chunks(bound, choice, partial(_through_buffers, buffers, choice), run_on_cpu)

    return in_one_chunk if is_one_chunk(example) else in_chunks


def is_one_chunk(bound: BoundOperation) -> bool:
    """Return whether the whole step goes to the GPU at once. Ragged groups are never cut."""
    if is_left_to_the_cpu(bound):
        return False
    return bound.operation.has_segments or chunks_of(bound).total == 1


def run_in_chunks(
    bound: BoundOperation, choice: Choice, on_gpu: ChunkRunner, on_cpu: ChunkRunner
) -> None:
    """Cut a step into chunks for `on_gpu`, and give `on_cpu` any work that is left to the CPU.

    `precompile` passes runners that only note which code the chunks would need.
    """
    if is_left_to_the_cpu(bound):
        return on_cpu([bound])
    if is_one_chunk(bound):
        return on_gpu([bound])
    chunks = chunks_of(bound)
    if isinstance(choice, Tiling):  # The user gave a plan, which fits only the whole array.
        raise ValueError(
            f"kernel is a plan for a whole array on a GPU, but x is on the host and would go there "
            f"in {chunks.total} chunks; copy it to the GPU first"
        )
    if chunks.splits_rows:
        return sharded.run(ChunkShards(bound, chunks, on_gpu, on_cpu))
    return on_gpu(bound.chunk(chunks.slices(number)) for number in range(chunks.total))


def is_left_to_the_cpu(bound: BoundOperation) -> bool:
    """Return whether the step runs on the CPU after all, since it cannot be cut into chunks.

    Chunks would cut a ragged group's segment apart. A selection needs its whole row in one chunk,
    because it goes back to places all over the row.
    """
    operation = bound.operation
    if operation.has_segments:
        return sum(array.nbytes for array in bound.arrays) > table.CHUNK_BYTES
    fusion = operation.fusion
    finds_or_applies_threshold = "threshold" in fusion.row_outputs or fusion.has("threshold")
    if finds_or_applies_threshold and fusion.has("softcap"):
        # With `softcap`, a threshold must be applied on the device that found it, since the CPU's
        # tanh and the GPU's round differently. So the step that finds it and the step that applies
        # it must get the same answer here, although their operands differ. Both therefore look only
        # at `x`, and ask whether its rows would fit in a chunk with the largest possible options.
        x, (axis,) = bound.arrays[0], bound.axes
        strides = (abs(stride) for stride, size in zip(x.strides, x.shape, strict=True) if size > 1)
        has_columns = any(stride < abs(x.strides[axis]) for stride in strides)
        fewest_rows = table.MIN_CHUNK_COLUMNS if has_columns else 1
        elements = (x.shape[axis] + _SPARE_ELEMENTS) * fewest_rows
        return elements * (x.itemsize + _MAX_OPTION_BYTES) > table.CHUNK_BYTES
    return operation.selects and chunks_of(bound).splits_rows


def _through_buffers(buffers: BufferPool, choice: Choice, chunks: Iterable[BoundOperation]) -> None:
    """The `ChunkRunner` for the GPU: send the chunks through a few buffers in turn.

    If a signal arrives, such as Ctrl-C, the chunks under way are finished and the buffers released
    before its handler runs. If the handler does not raise, the outer loop goes on with the rest.
    """
    waiting = iter(chunks)
    chunk = next(waiting, None)
    while chunk:
        own = [buffers.idle()]
        with uninterrupted() as signals, own[0].lock, ExitStack() as locks:
            # Take more buffers only if they are free. Two calls that each held one buffer and
            # waited for another could deadlock.
            for buffer in buffers.all:
                wants_more = len(own) < table.TRANSFER_BUFFERS_PER_CALL
                if wants_more and buffer.lock.acquire(blocking=False):
                    locks.callback(buffer.lock.release)
                    own.append(buffer)
            under_way: deque[Callable[[], None]] = deque()  # What receives each chunk that is out.
            for buffer in cycle(own):
                packing = pack(chunk, choice)
                buffer.send(packing, chunk.arrays, chunk.scalars, chunk.valid_length)
                under_way.append(partial(buffer.receive, packing, chunk.arrays))
                if not (chunk := next(waiting, None)) or signals:
                    break
                if len(under_way) == len(own):  # The next buffer still has the oldest chunk.
                    under_way.popleft()()
            for receive in under_way:
                receive()
