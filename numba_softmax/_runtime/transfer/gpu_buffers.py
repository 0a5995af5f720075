"""The transfer buffers of a real GPU: uploading a chunk, launching on it, and downloading it."""

import ctypes
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..._cuda import driver
from ..._cuda.driver import checked, cu
from ..._cuda.launch import Launcher, LoadedPlan
from ..._support.interrupts import uninterrupted
from .. import table
from .buffers import BufferPool, TransferBuffer
from .chunks import transfer_buffer_bytes
from .packing import Packing


class GpuTransferBuffer(TransferBuffer):
    """Pinned memory at the address `on_host`, as much GPU memory at `on_gpu`, and a stream.

    The memory is never freed, since pinning it costs far more than filling it.
    """

    def __init__(self, device: int) -> None:
        super().__init__()
        self.device = device
        self.context = driver.context(device)
        self.on_gpu = self.on_host = self.stream = 0
        self.is_running = False

    def make_ready(self) -> None:
        if self.is_running:  # An interrupted call has left its chunk here.
            self.wait()
        if not self.stream:
            size = transfer_buffer_bytes()
            with uninterrupted(), driver.using(self.device):
                # If an earlier try failed part of the way, keep what it did allocate.
                self.on_gpu = self.on_gpu or int(checked(cu.cuMemAlloc(size)))
                self.on_host = self.on_host or int(checked(cu.cuMemHostAlloc(size, 0)))
                pinned = (ctypes.c_char * size).from_address(self.on_host)
                self.memory = np.frombuffer(memoryview(pinned), np.uint8)
                flags = cu.CUstream_flags.CU_STREAM_NON_BLOCKING
                self.stream = int(checked(cu.cuStreamCreate(flags)))

    def start(self, packing: Packing, scalars: Sequence[float], valid_length: int) -> None:
        loaded, is_copied = _loaded_for(packing, self.device)
        stream, on_gpu, on_host = self.stream, self.on_gpu, self.on_host
        outputs = packing.output_bytes
        start = on_gpu if is_copied else on_host
        addresses = [start + offset for offset in packing.offsets]
        # The kernels' scratch memory follows the outputs in the GPU's memory, if it fits there.
        scratch = on_gpu + outputs.stop
        if outputs.stop + loaded.plan.scratch_bytes > len(self.memory):
            separate = driver.Buffer(loaded.plan.scratch_bytes, self.device, stream)
            scratch = separate.address

        self.is_running = True
        # This is `driver.using` written out, since that would take a tenth of a short trip's time.
        # The push is inside the `try` because a signal handler can raise just after it returns.
        try:
            cu.cuCtxPushCurrent(self.context)
            if is_copied:
                checked(cu.cuMemcpyHtoDAsync(on_gpu, on_host, outputs.start, stream))
            if not loaded.launch(addresses, scratch, scalars, stream, 0, valid_length):
                raise RuntimeError("the GPU has refused a launch that it had said would fit")
            if is_copied:
                to, source = on_host + outputs.start, on_gpu + outputs.start
                checked(cu.cuMemcpyDtoHAsync(to, source, len(outputs), stream))
        finally:
            cu.cuCtxPopCurrent()

    def wait(self) -> None:
        try:
            cu.cuCtxPushCurrent(self.context)
            checked(cu.cuStreamSynchronize(self.stream))
        finally:
            cu.cuCtxPopCurrent()
        self.is_running = False


def current(after: int | None = None) -> BufferPool:
    """Return the buffers of this thread's GPU, after waiting for the stream `after`, if any."""
    device = driver.current_device()
    if after is not None:
        with driver.using_own_streams(device):
            checked(cu.cuStreamSynchronize(after))
    if device not in _by_device:
        buffers = [GpuTransferBuffer(device) for _ in range(table.TRANSFER_BUFFERS)]
        _by_device.setdefault(device, BufferPool(driver.gpu_of(device), buffers))
    return _by_device[device]


_by_device: dict[int, BufferPool] = {}


@lru_cache(256)
def _loaded_for(packing: Packing, device: int) -> tuple[LoadedPlan, bool]:
    """Return a chunk's loaded plan, and whether the chunk must be copied to the GPU's memory.

    If not, the kernel reads and writes the pinned memory directly, across the bus. That is quicker
    for a small chunk, and for a kernel that reads each byte once and in order.
    """
    layout = packing.layout
    loaded = Launcher(layout, packing.choice, device).on_whole_gpu
    config = loaded.plan.launches[0].config
    is_one_pass = config.storage in ("registers", "shared", "tile") or (
        config.storage == "streamed" and layout.operation.is_read_only
    )
    is_in_order = not (layout.is_columns or layout.operation.fusion.arrays)
    is_small = packing.output_bytes.stop <= table.MAX_PINNED_ACCESS_BYTES
    return loaded, not (is_small or (is_one_pass and is_in_order))
