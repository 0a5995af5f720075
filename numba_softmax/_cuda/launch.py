"""Loading kernels and launching them, with all that can be prepared done ahead of the call."""

import ctypes
import math
import struct
import threading
from collections.abc import Iterator, Sequence
from functools import cache, partial

from .._plan import Choice, plan_for
from .._plan.build import Launch, Plan
from .._plan.config import KernelConfig, Params
from .._problem.layout import Layout
from .._support.interrupts import uninterrupted
from . import driver
from .cache import cubin_for
from .driver import checked, cu
from .presence import driver_library

Pointer = ctypes.c_void_p
_loading = threading.Lock()


class Launcher(threading.local):
    """Launches a plan's kernels. Each thread gets its own copy of the `Params` to fill in."""

    def __init__(self, plan: Plan, device: int) -> None:
        assert plan.params is not None
        self.device = device
        self.scratch_bytes = plan.scratch_bytes

        # Numba passes each number of a tuple as a parameter of its own, here all of 8 bytes.
        numbers = list(_flatten(plan.params))
        params = (ctypes.c_int64 * len(numbers))(*map(int, numbers))
        start = ctypes.addressof(params)
        pointers = (Pointer * len(numbers))(*range(start, start + 8 * len(numbers), 8))
        fill = struct.Struct(f"q{len(plan.params.scalars)}d{len(plan.params.addresses)}q").pack_into
        # The chunks of a host array share a launcher, and each sets this field anew.
        before = _flatten(plan.params[: Params._fields.index("valid_length")])
        self.valid_length = ctypes.c_int64.from_buffer(params, 8 * len(list(before)))

        self.configs = [_launch_config(launch) for launch in plan.launches]  # They own memory.
        launches = []
        for launch, config in zip(plan.launches, self.configs, strict=True):
            with _loading:
                function = Pointer(int(_function(launch.config, device)))
            stream_field = Pointer.from_address(config.hStream.getPtr())
            launches.append((stream_field, (Pointer(config.getPtr()), function, pointers, None)))

        # The two calls that every launch makes go through ctypes, which has less overhead.
        library = driver_library()
        current = Pointer()
        update_current = partial(library.cuCtxGetCurrent, ctypes.byref(current))
        launch_kernel = library.cuLaunchKernelEx
        context = int(driver.context(device))
        # One attribute, because each lookup on a thread-local object costs as much as a call.
        self.ready = update_current, current, context, fill, params, launch_kernel, launches

    def start(
        self, addresses: Sequence[int], scratch: int, scalars: Sequence[float], stream: int
    ) -> None:
        update_current, current, context, fill, params, launch_kernel, launches = self.ready
        update_current()
        if current.value != context:
            with driver.using(self.device):
                self.start(addresses, scratch, scalars, stream)
            return
        fill(params, 0, scratch, *scalars, *addresses)
        for stream_field, arguments in launches:
            stream_field.value = stream
            if status := launch_kernel(*arguments):
                checked((cu.CUresult(status),))


@uninterrupted()
def launcher_for(layout: Layout, choice: Choice, device: int) -> Launcher:
    """Plan a call and load its kernels, with less of the GPU if the driver cannot run them.

    The planner's limits are a whole chip's. A partition of one, or a cut-down chip, has lower ones,
    which the driver can tell only of a loaded kernel.
    """
    gpu = driver.gpu_of(device)
    while True:
        plan = plan_for(layout, gpu, choice)
        launch = plan.launches[0]
        if _fits(launch, device):
            return Launcher(plan, device)
        if launch.config.is_cooperative:
            gpu = gpu._replace(has_cooperative_launch=False)
        else:
            gpu = gpu._replace(max_cluster_size=launch.grid[1] // 2)


def _fits(launch: Launch, device: int) -> bool:
    """Whether all the blocks that wait for each other can run at the same time."""
    if not launch.config.is_cooperative and launch.config.scope != "cluster":
        return True
    with _loading:
        function = _function(launch.config, device)
    with driver.using(device):
        if launch.config.is_cooperative:
            occupancy = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
            per_sm = checked(occupancy(function, launch.block_size, launch.shared_bytes))
            return per_sm * driver.gpu_of(device).sm_count >= math.prod(launch.grid)
        status, clusters = cu.cuOccupancyMaxActiveClusters(function, _launch_config(launch))
        return not status and clusters > 0


def _flatten(value: tuple[object, ...] | float) -> Iterator[float]:
    if isinstance(value, tuple):
        for each in value:
            yield from _flatten(each)  # type: ignore[arg-type]
    else:
        yield value


@cache
def _function(config: KernelConfig, device: int) -> cu.CUfunction:
    cubin = cubin_for(config)
    attribute = cu.CUfunction_attribute
    shared_bytes = driver.gpu_of(device).shared_bytes
    settings = {attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: shared_bytes}
    if config.scope == "cluster":
        settings[attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED] = 1
    with driver.using(device):
        module = checked(cu.cuModuleLoadData(cubin))
        function = checked(cu.cuModuleGetFunction(module, config.name.encode()))
        for name, value in settings.items():
            checked(cu.cuFuncSetAttribute(function, name, value))
    return function


def _launch_config(launch: Launch) -> cu.CUlaunchConfig:
    config = cu.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = *launch.grid, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.block_size, 1, 1
    config.sharedMemBytes = launch.shared_bytes
    attributes = []

    def attribute(name: str) -> cu.CUlaunchAttributeValue:
        attributes.append(cu.CUlaunchAttribute())
        attributes[-1].id = getattr(cu.CUlaunchAttributeID, "CU_LAUNCH_ATTRIBUTE_" + name)
        return attributes[-1].value

    if launch.config.scope == "cluster":
        cluster = attribute("CLUSTER_DIMENSION").clusterDim
        cluster.x, cluster.y, cluster.z = 1, launch.grid[1], 1
    if launch.config.is_cooperative:
        attribute("COOPERATIVE").cooperative = 1
    if launch.pdl:
        attribute("PROGRAMMATIC_STREAM_SERIALIZATION").programmaticStreamSerializationAllowed = 1
    config.attrs = attributes
    config.numAttrs = len(attributes)
    return config
