"""Loading kernels and launching them, with all that can be prepared done ahead of the call."""

import ctypes
import math
import struct
import threading
from collections.abc import Iterator, Sequence
from functools import cache, partial

from .._plan import Choice, plan_for
from .._plan.build import Gpu, Launch, Plan
from .._plan.config import KernelConfig, Params
from .._problem.layout import Layout
from .._support.interrupts import uninterrupted
from . import driver
from .cache import cubin_for
from .driver import checked, cu
from .presence import driver_library

Pointer = ctypes.c_void_p
_loading = threading.Lock()
_TOO_LARGE = (
    cu.CUresult.CUDA_ERROR_INVALID_CLUSTER_SIZE,
    cu.CUresult.CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
)


class Launcher:
    """Launches a call's kernels on any stream of one GPU.

    A stream of a green context has only some of the GPU's SMs, so the driver may refuse a cluster
    or a cooperative grid there. The call is then planned again, for that green context alone.
    """

    def __init__(self, layout: Layout, choice: Choice, device: int) -> None:
        self._load = partial(_load, layout, choice, device)
        self._device = device
        self.on_whole_gpu = self._load(driver.gpu_of(device))
        self.scratch_bytes = self.on_whole_gpu.plan.scratch_bytes
        self._in_green_contexts: dict[int, LoadedPlan] = {}

    def start(
        self, addresses: Sequence[int], scratch: int, scalars: Sequence[float], stream: int
    ) -> None:
        is_current, launch = self.on_whole_gpu.ready
        if self._in_green_contexts or not is_current():
            self._start_in_any_context(addresses, scratch, scalars, stream)
        elif status := launch(addresses, scratch, scalars, stream):
            _raise_unless_too_large(status)
            self._start_in_any_context(addresses, scratch, scalars, stream)

    def _start_in_any_context(
        self, addresses: Sequence[int], scratch: int, scalars: Sequence[float], stream: int
    ) -> None:
        with driver.using_own_streams(self._device):
            green_context = driver.green_context_of(stream)
            loaded = self._in_green_contexts.get(green_context, self.on_whole_gpu)
            while True:
                if loaded.plan.scratch_bytes > self.scratch_bytes:
                    larger = driver.Buffer(loaded.plan.scratch_bytes, self._device, stream)
                    scratch = larger.address
                _, launch = loaded.ready
                if not (status := launch(addresses, scratch, scalars, stream)):
                    return
                _raise_unless_too_large(status)
                loaded = self._load(_less_of(loaded.gpu, loaded.plan.launches[0]))
                # A refusal would spoil the capture of a graph, so later calls must not meet it.
                self._in_green_contexts[green_context] = loaded


class LoadedPlan(threading.local):
    """A plan whose kernels are loaded. Each thread gets its own copy of the `Params` to fill in."""

    def __init__(self, plan: Plan, gpu: Gpu, device: int) -> None:
        assert plan.params is not None
        self.plan = plan
        self.gpu = gpu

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
        for each, config in zip(plan.launches, self.configs, strict=True):
            with _loading:
                function = Pointer(int(_function(each.config, device)))
            stream_field = Pointer.from_address(config.hStream.getPtr())
            launches.append((stream_field, (Pointer(config.getPtr()), function, pointers, None)))

        # The two calls that every launch makes go through ctypes, which has less overhead.
        library = driver_library()
        current = Pointer()
        update_current = partial(library.cuCtxGetCurrent, ctypes.byref(current))
        launch_kernel = library.cuLaunchKernelEx
        context = int(driver.context(device))

        def is_current() -> bool:
            """Whether the GPU's primary context is this thread's current one."""
            update_current()
            return current.value == context

        def launch(
            addresses: Sequence[int], scratch: int, scalars: Sequence[float], stream: int
        ) -> int:
            """Return the driver's status, which is 0 if all the kernels were launched."""
            fill(params, 0, scratch, *scalars, *addresses)
            for stream_field, arguments in launches:
                stream_field.value = stream
                if status := launch_kernel(*arguments):
                    return status
            return 0

        # One attribute, because each lookup on a thread-local object costs as much as a call.
        self.ready = is_current, launch


@uninterrupted()
def _load(layout: Layout, choice: Choice, device: int, gpu: Gpu) -> LoadedPlan:
    """Plan a call and load its kernels, with less of the GPU if the driver cannot run them.

    The planner's limits are a whole chip's. A partition of one, or a cut-down chip, has lower ones,
    which the driver can tell only of a loaded kernel.
    """
    while True:
        plan = plan_for(layout, gpu, choice)
        if _fits(plan.launches[0], device):
            return LoadedPlan(plan, gpu, device)
        gpu = _less_of(gpu, plan.launches[0])


def _less_of(gpu: Gpu, too_large: Launch) -> Gpu:
    """Return limits that rule out a launch whose blocks could not all run at the same time."""
    if too_large.config.is_cooperative:
        return gpu._replace(has_cooperative_launch=False)
    return gpu._replace(max_cluster_size=too_large.grid[1] // 2)


def _raise_unless_too_large(status: int) -> None:
    """Blocks wait for each other only in a plan's first launch, so nothing has run by then."""
    if status not in _TOO_LARGE:
        checked((cu.CUresult(status),))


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
