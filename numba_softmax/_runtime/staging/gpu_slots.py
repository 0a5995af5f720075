"""A GPU's staging slots: the pinned buffers, GPU buffers and streams that chunks travel through."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
from cuda.bindings import driver as cu

from ..._cuda import driver
from ..._cuda.driver import checked
from ..._cuda.launch import Launcher
from ..._plan import Choice, table
from .bound_operation import BoundOperation
from .chunks import staging_slot_bytes
from .packing import Packing


class GpuSlot:
    """A staging slot. It is never freed, since pinning memory costs far more than filling it."""

    def __init__(self, device: int) -> None:
        size = staging_slot_bytes()
        self.device = device
        # GPU memory comes first, as the likelier allocation to fail.
        self.on_gpu = int(checked(cu.cuMemAlloc(size)))
        self.on_host = int(checked(cu.cuMemHostAlloc(size, 0)))
        self.stream = int(checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        pinned = (ctypes.c_char * size).from_address(self.on_host)
        self.memory = np.frombuffer(memoryview(pinned), np.uint8)

    def compute_chunk(self, packing: Packing, choice: Choice, chunk: BoundOperation) -> None:
        launcher = _launcher_for(packing.layout, choice, self.device)
        launcher.on_whole_gpu.valid_length.value = chunk.valid_length
        addresses = [self.on_gpu + offset for offset in packing.offsets]
        outputs = packing.output_bytes
        stream = self.stream
        size = launcher.scratch_bytes
        scratch = driver.Buffer(size, self.device, stream) if size else None
        try:
            checked(cu.cuMemcpyHtoDAsync(self.on_gpu, self.on_host, outputs.start, stream))
            launcher.start(addresses, scratch.address if scratch else 0, chunk.scalars, stream)
            to = self.on_host + outputs.start
            checked(cu.cuMemcpyDtoHAsync(to, self.on_gpu + outputs.start, len(outputs), stream))
        finally:  # Wait after an error too, or a late download would land in the next chunk.
            checked(cu.cuStreamSynchronize(stream))


class GpuSlots:
    """One GPU's slots, which all calls share. They are made as they come to be needed."""

    def __init__(self, device: int) -> None:
        self.device = device
        self.gpu = driver.gpu_of(device)
        self.idle: list[GpuSlot] = []
        self.permits = threading.Semaphore(table.STAGING_SLOTS)

    @contextmanager
    def borrow(self) -> Iterator[GpuSlot]:
        with self.permits, driver.using(self.device):
            try:
                slot = self.idle.pop()
            except IndexError:
                slot = GpuSlot(self.device)
            try:
                yield slot
            finally:
                self.idle.append(slot)

    def wait_for(self, stream: int) -> None:
        with driver.using_own_streams(self.device):
            checked(cu.cuStreamSynchronize(stream))


def current() -> GpuSlots:
    """Return the slots of this thread's GPU."""
    device = driver.current_device()
    return _by_device.get(device) or _by_device.setdefault(device, GpuSlots(device))


_by_device: dict[int, GpuSlots] = {}

_launcher_for = lru_cache(256)(Launcher)
