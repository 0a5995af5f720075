"""The little of the CUDA driver that we need: limits, contexts, memory and events."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from cuda.bindings import driver as cu

from .._plan.build import Gpu


def checked(outcome: tuple[Any, ...]) -> Any:
    """Return what a driver call gave, or raise what went wrong."""
    status, *values = outcome
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory; free some, or pass a smaller array")
    if status:
        raise RuntimeError(
            f"CUDA failed with {status.name}: {cu.cuGetErrorString(status)[1].decode()}"
        )
    return values[0] if values else None


@cache
def context(device: int) -> cu.CUcontext:
    """Return a device's primary context, the one that every array library shares."""
    checked(cu.cuInit(0))
    return checked(cu.cuDevicePrimaryCtxRetain(device))


@contextmanager
def using(device: int) -> Iterator[None]:
    """Make a device current in this thread, and leave the thread as it was found."""
    checked(cu.cuCtxPushCurrent(context(device)))
    try:
        yield
    finally:
        cu.cuCtxPopCurrent()


def current_device() -> int:
    """Return the device that this thread last chose through any library, or else the first."""
    status, device = cu.cuCtxGetDevice()
    return 0 if status else int(device)


def device_of(address: int) -> int:
    """Return the device that owns an address. An empty array may have none."""
    if not address:
        return current_device()
    ordinal = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(checked(cu.cuPointerGetAttribute(ordinal, address)))


@cache
def gpu_of(device: int) -> Gpu:
    def attribute(name: str) -> int:
        which = getattr(cu.CUdevice_attribute, "CU_DEVICE_ATTRIBUTE_" + name)
        return int(checked(cu.cuDeviceGetAttribute(which, device)))

    context(device)
    capability = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
    sm_count = attribute("MULTIPROCESSOR_COUNT")
    # Eight blocks make a cluster on any GPU that has them; whole data-centre chips allow sixteen.
    allows_16 = capability[0] in (9, 10) and sm_count > 100
    return Gpu(
        checked(cu.cuDeviceGetName(256, device)).split(b"\0")[0].decode(),
        capability,
        sm_count,
        attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        (16 if allows_16 else 8) if attribute("CLUSTER_LAUNCH") else 1,
    )


class Buffer:
    """GPU memory that lasts as long as this object, and then until its stream is done with it."""

    def __init__(self, size: int, device: int, stream: int) -> None:
        self.device = device
        self.stream = stream
        with using(device):
            self.address = int(checked(cu.cuMemAllocAsync(max(size, 1), stream)))
        weakref.finalize(self, using(device)(cu.cuMemFreeAsync), self.address, stream)

    def download(self, host_address: int, size: int) -> None:
        """Copy to the host, and wait until the copy is there."""
        with using(self.device):
            checked(cu.cuMemcpyDtoHAsync(host_address, self.address, size, self.stream))
            checked(cu.cuStreamSynchronize(self.stream))


class Event:
    """The moment when a stream has finished all that it has been given so far."""

    def __init__(self, device: int, stream: int) -> None:
        self.device = device
        with using(device):
            self.handle = checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
            checked(cu.cuEventRecord(self.handle, stream))
        weakref.finalize(self, cu.cuEventDestroy, self.handle)

    def has_passed(self) -> bool:
        return not cu.cuEventQuery(self.handle)[0]

    def make_wait(self, stream: int) -> None:
        """Make later work on `stream` wait for this event."""
        with using(self.device):
            checked(cu.cuStreamWaitEvent(stream, self.handle, 0))
