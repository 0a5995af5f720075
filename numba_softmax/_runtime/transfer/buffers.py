"""A *transfer buffer* is what one chunk travels through, on its way to a GPU and back.

On a real GPU it is pinned host memory, as much GPU memory, and a stream: see `gpu_buffers.py`. This
file has the host's side, which the simulator shares.
"""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._plan import Gpu
from ..._support.interrupts import uninterrupted
from .. import table
from .packing import Packing

Arrays = Sequence[NDArray[Any]]
_POLL_SECONDS = 1e-4  # The wait before looking again, when every buffer is in use.


class TransferBuffer(ABC):
    """Takes one chunk at a time. Hold its `lock` from before `send` until after `receive`."""

    memory: NDArray[np.uint8]  # The pinned host memory.

    def __init__(self) -> None:
        self.lock = threading.Lock()

    def send(
        self, packing: Packing, arrays: Arrays, scalars: Sequence[float], valid_length: int
    ) -> None:
        """Copy a chunk's inputs into `memory`, and start its kernels without waiting for them.

        The copies are dense and in native byte order, whatever the arrays are.
        """
        self.make_ready()
        for operand, selection, spec, offset in packing.inputs:
            _copy(spec.array(self.memory, offset), arrays[operand][selection])
        self.start(packing, scalars, valid_length)

    def receive(self, packing: Packing, arrays: Arrays) -> None:
        """Wait for the chunk that was sent, and copy its outputs into those among `arrays`."""
        self.wait()
        for operand, selection, spec, offset in packing.outputs:
            _copy(arrays[operand][selection], spec.array(self.memory, offset))

    @abstractmethod
    def make_ready(self) -> None:
        """Make sure that `memory` exists, and that no interrupted call's chunk still uses it."""

    @abstractmethod
    def start(self, packing: Packing, scalars: Sequence[float], valid_length: int) -> None:
        """Start to compute the outputs in `memory` from the inputs there."""

    @abstractmethod
    def wait(self) -> None:
        """Return once the outputs are in `memory`."""


class BufferPool:
    """One GPU's transfer buffers, which all threads share. Each gets its memory on first use."""

    def __init__(self, gpu: Gpu, buffers: Sequence[TransferBuffer]) -> None:
        self.gpu = gpu
        self.all = buffers

    def idle(self) -> TransferBuffer:
        """Wait for a buffer whose lock is free, and return it without taking the lock.

        The caller takes it in a `with` statement, which releases it even if a signal handler
        raises. Another thread may get there first, and the caller then waits for that one. But it
        never waits for a lock that its own thread holds, as a call from a signal handler could.
        """
        while True:
            for buffer in self.all:
                if not buffer.lock.locked():
                    return buffer
            time.sleep(_POLL_SECONDS)


def _copy(target: NDArray[Any], source: NDArray[Any]) -> None:
    if source.nbytes < table.MIN_SHARED_COPY_BYTES:
        target[...] = source
    else:
        threaded_copies().copy(target, source)


@cache
@uninterrupted()
def threaded_copies() -> ModuleType:
    """Import `_cpu/copy.py` on first use. It loads LLVM, which small arrays do not need."""
    from ..._cpu import copy

    return copy
