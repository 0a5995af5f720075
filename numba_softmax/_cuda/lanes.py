"""The pinned buffers, GPU buffers and streams that chunks of host arrays travel through."""

import ctypes
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from .._layout import Layout
from .._pipeline import chunks
from .._pipeline.packing import Packing
from .._plan import plan_for
from . import driver
from .driver import checked
from .launch import Launcher


class Lane:
    """It lasts as long as the process: pinning memory costs far more than filling it."""

    def __init__(self, device: int) -> None:
        size, self.device = chunks.LANE_BYTES + chunks.SPARE_BYTES, device
        self.on_gpu = int(checked(cu.cuMemAlloc(size)))  # First, as the likelier to fail.
        self.on_host = int(checked(cu.cuMemHostAlloc(size, 0)))
        self.stream = int(checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        pinned: Any = (ctypes.c_char * size).from_address(self.on_host)
        self.memory = np.frombuffer(pinned, np.uint8)

    def run(
        self,
        packing: Packing,
        kernel: str | None,
        scalars: Sequence[float],
        constants: Sequence[int],
    ) -> None:
        launcher, written = _launcher(packing.layout, kernel, self.device), packing.written
        addresses = [*(self.on_gpu + offset for offset in packing.offsets), *constants]
        size, stream = launcher.scratch_bytes, self.stream
        scratch = driver.Buffer(size, self.device, stream) if size else None
        try:
            checked(cu.cuMemcpyHtoDAsync(self.on_gpu, self.on_host, written.start, stream))
            launcher.start(addresses, scratch.address if scratch else 0, scalars, stream)
            to, source = self.on_host + written.start, self.on_gpu + written.start
            checked(cu.cuMemcpyDtoHAsync(to, source, len(written), stream))
        finally:  # After Ctrl-C too, or a late download would land in the next chunk.
            checked(cu.cuStreamSynchronize(stream))


class Lanes:
    """One GPU's lanes, which all calls share. They are made as they come to be needed."""

    def __init__(self, device: int) -> None:
        self.device, self.gpu = device, driver.facts(device)
        self.idle: list[Lane] = []
        self.permits = threading.Semaphore(chunks.LANES)

    @contextmanager
    def borrow(self) -> Iterator[Lane]:
        with self.permits, driver.using(self.device):
            try:
                lane = self.idle.pop()
            except IndexError:
                lane = Lane(self.device)
            try:
                yield lane
            finally:
                self.idle.append(lane)

    def wait_for(self, stream: int) -> None:
        with driver.using(self.device):
            checked(cu.cuStreamSynchronize(stream))


def current() -> Lanes:
    """Return the lanes of this thread's GPU."""
    device = driver.current_device()
    return _made.get(device) or _made.setdefault(device, Lanes(device))


_made: dict[int, Lanes] = {}


@lru_cache(256)
def _launcher(layout: Layout, kernel: str | None, device: int) -> Launcher:
    return Launcher(plan_for(layout, driver.facts(device), kernel), device)
