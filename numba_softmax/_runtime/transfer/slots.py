"""A *staging slot* is a pinned buffer, a GPU buffer and a stream, which a chunk travels through."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._plan import Gpu, table
from ..._support.interrupts import uninterrupted
from .packing import Packing

Arrays = Sequence[NDArray[Any]]


class Slot(ABC):
    """Whoever uses a slot holds its lock."""

    memory: NDArray[np.uint8]  # The pinned buffer.

    def __init__(self) -> None:
        self.lock = threading.Lock()

    def send(
        self, packing: Packing, arrays: Arrays, scalars: Sequence[float], valid_length: int
    ) -> None:
        """Copy a chunk's inputs in, which makes any layout and byte order plain, and start it."""
        self.make_ready()
        for operand, selection, spec, offset in packing.inputs:
            _copy(spec.array(self.memory, offset), arrays[operand][selection])
        self.start(packing, scalars, valid_length)

    def receive(self, packing: Packing, arrays: Arrays) -> None:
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
    def wait(self) -> None: ...


class Slots:
    """One GPU's slots, which all calls share. A slot gets its memory when it is first used."""

    def __init__(self, gpu: Gpu, slots: Sequence[Slot]) -> None:
        self.gpu = gpu
        self.all = slots

    def idle(self) -> Slot:
        """Return a slot whose lock was free just now, and so is not held by this thread.

        The caller takes the lock in a `with` statement, which no signal's handler can cut in two.
        """
        while True:
            for slot in self.all:
                if not slot.lock.locked():
                    return slot
            time.sleep(1e-4)


def _copy(target: NDArray[Any], source: NDArray[Any]) -> None:
    if source.nbytes < table.MIN_SHARED_COPY_BYTES:
        target[...] = source
    else:
        on_threads().copy(target, source)


@cache
@uninterrupted()
def on_threads() -> ModuleType:
    from ..._cpu import copy  # It loads LLVM, which a small array does not need.

    return copy
