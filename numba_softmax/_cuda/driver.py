"""The few parts of the CUDA driver that the package needs: limits, contexts, memory and events."""

import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

from .._plan.build import Gpu
from .presence import check_install

# Every call on a GPU array imports this module. If a package is missing, this says what to install,
# where the import below would only fail.
check_install()

from cuda.bindings import driver as _bindings  # noqa: E402

cu: Any = _bindings

_FIRST_WITH_GREEN_CONTEXTS = 12040  # The driver of CUDA 12.4.
_DEVICE_ORDINAL = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
_EVENT_FLAGS = cu.CUevent_flags.CU_EVENT_DISABLE_TIMING | cu.CUevent_flags.CU_EVENT_BLOCKING_SYNC


def checked(outcome: tuple[Any, ...]) -> Any:
    """Take a driver call's `(status, value)`, and return the value or raise the error."""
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


def using_own_streams(device: int) -> AbstractContextManager[None]:
    """Like `using`, but if a green context of this device is current, it stays current.

    Use this for work on a stream that comes from the user or from an array library.

    A green context confines its streams to some of the device's SMs. The default stream's handle
    always means that of the current context, and the default streams of two contexts do not wait
    for each other. So to switch contexts would put our work out of order with the caller's.
    """
    is_green = green_context_of(0) and current_device() == device
    return nullcontext() if is_green else using(device)


def green_context_of(stream: int) -> int:
    """Return the handle of a stream's green context, or 0 if the stream has the whole GPU."""
    if checked(cu.cuDriverGetVersion()) < _FIRST_WITH_GREEN_CONTEXTS:
        return 0
    status, green_context = cu.cuStreamGetGreenCtx(stream)
    return 0 if status else int(green_context)


def current_device() -> int:
    """Return the device that this thread last chose through any library, or else the first."""
    status, device = cu.cuCtxGetDevice()
    return 0 if status else int(device)


@cache
def _device_count() -> int:
    checked(cu.cuInit(0))
    return int(checked(cu.cuDeviceGetCount()))


def device_of(address: int) -> int:
    """Return the device that owns an address. For 0, as in an empty array, the current one."""
    if _device_count() == 1:  # Asking the driver would take a tenth of a call's time.
        return 0
    if not address:
        return current_device()
    return int(checked(cu.cuPointerGetAttribute(_DEVICE_ORDINAL, address)))


def is_current(device: int) -> bool:
    """Whether the device's primary context is this thread's current one."""
    return int(cu.cuCtxGetCurrent()[1]) == int(context(device))


def is_capturing(stream: int) -> bool:
    """Whether work on a stream is being captured in a graph."""
    status, capture = cu.cuStreamIsCapturing(stream)
    return not status and capture != cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE


@cache
def attribute(device: int, name: str) -> int:
    context(device)
    which = getattr(cu.CUdevice_attribute, "CU_DEVICE_ATTRIBUTE_" + name)
    return int(checked(cu.cuDeviceGetAttribute(which, device)))


@cache
def gpu_of(device: int) -> Gpu:
    """Return the limits to plan with. `launch.py` lowers them if the driver refuses a plan."""
    major = attribute(device, "COMPUTE_CAPABILITY_MAJOR")
    # Eight blocks make a cluster on any GPU that has them, and data-centre chips may allow sixteen.
    max_cluster_size = 16 if major in (9, 10) else 8
    return Gpu(
        name=checked(cu.cuDeviceGetName(256, device)).split(b"\0")[0].decode(),
        capability=(major, attribute(device, "COMPUTE_CAPABILITY_MINOR")),
        sm_count=attribute(device, "MULTIPROCESSOR_COUNT"),
        shared_bytes=attribute(device, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        max_cluster_size=max_cluster_size if attribute(device, "CLUSTER_LAUNCH") else 1,
        has_cooperative_launch=bool(attribute(device, "COOPERATIVE_LAUNCH")),
    )


class Buffer:
    """GPU memory that lasts as long as this object, and then until its stream is done with it."""

    def __init__(self, size: int, device: int, stream: int) -> None:
        self.device = device
        self.stream = stream
        with using_own_streams(device):
            if attribute(device, "MEMORY_POOLS_SUPPORTED"):
                self.address = int(checked(cu.cuMemAllocAsync(max(size, 1), stream)))
                weakref.finalize(self, _free_after, stream, self.address, device)
            else:  # A virtual GPU, for example, has no pools. Freeing this waits for the GPU.
                self.address = int(checked(cu.cuMemAlloc(max(size, 1))))
                weakref.finalize(self, using(device)(cu.cuMemFree), self.address)

    def download(self, host_address: int, size: int) -> None:
        """Copy to the host, and wait until the copy is there."""
        with using_own_streams(self.device):
            checked(cu.cuMemcpyDtoHAsync(host_address, self.address, size, self.stream))
            checked(cu.cuStreamSynchronize(self.stream))


def _free_after(stream: int, address: int, device: int) -> None:
    with using_own_streams(device):
        cu.cuMemFreeAsync(address, stream)


class Event:
    """The moment when a stream has finished all that it has been given so far."""

    def __init__(self, device: int, stream: int) -> None:
        self.device = device
        with using_own_streams(device):
            self.handle = checked(cu.cuEventCreate(_EVENT_FLAGS))
            checked(cu.cuEventRecord(self.handle, stream))
        weakref.finalize(self, cu.cuEventDestroy, self.handle)

    def wait(self) -> None:
        """Sleep until the stream has reached this event, or has failed."""
        with using_own_streams(self.device):
            cu.cuEventSynchronize(self.handle)

    def make_wait(self, stream: int) -> None:
        """Make later work on `stream` wait for this event."""
        with using_own_streams(self.device):
            checked(cu.cuStreamWaitEvent(stream, self.handle, 0))
