"""Planning a step for a real GPU, loading its kernels, and launching them.

A `Launcher` is made once for each layout. It calls the planner, and loads the plan's kernels into a
`LoadedPlan`. The planner is called from here because only the driver can tell whether a plan's
blocks can all run at once. If they cannot, the step is planned again with lower limits.

Each call then only writes its addresses and scalars into memory that is ready for the driver, and
calls `cuLaunchKernelEx`.
"""

import ctypes
import math
import struct
import threading
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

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
_loading = threading.Lock()  # Keeps two threads from compiling and loading the same kernel.
# The driver's errors for a cluster or a cooperative grid whose blocks cannot all run at once.
_TOO_LARGE = (
    cu.CUresult.CUDA_ERROR_INVALID_CLUSTER_SIZE,
    cu.CUresult.CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
)


class Launcher:
    """Launches a call's kernels on any stream of one GPU.

    A *green context* is CUDA's way to confine streams to some of the GPU's SMs. On such a stream
    the driver may refuse a cluster or a cooperative grid that fits the whole GPU. The call is then
    planned again, for that green context alone.
    """

    def __init__(self, layout: Layout, choice: Choice, device: int) -> None:
        self._load = partial(_load, layout, choice, device)
        self._device = device
        self._context = int(driver.context(device))
        self.on_whole_gpu = self._load(driver.gpu_of(device))
        self.scratch_bytes = self.on_whole_gpu.plan.scratch_bytes
        self._in_green_contexts: dict[int, LoadedPlan] = {}

    def start(
        self, addresses: Sequence[int], scratch: int, scalars: Sequence[float], stream: int
    ) -> None:
        """Launch the kernels on `stream`, and return without waiting for them.

        `addresses` are those of the operands. `scratch` is the address of `scratch_bytes` of GPU
        memory that the kernels may overwrite.
        """
        if self._in_green_contexts or not self.on_whole_gpu.launch(
            addresses, scratch, scalars, stream, self._context
        ):
            self._start_in_any_context(addresses, scratch, scalars, stream)

    def _start_in_any_context(
        self, addresses: Sequence[int], scratch: int, scalars: Sequence[float], stream: int
    ) -> None:
        """The slow path: for green contexts, and when the GPU's primary context is not current."""
        with driver.using_own_streams(self._device):
            green_context = driver.green_context_of(stream)
            loaded = self._in_green_contexts.get(green_context, self.on_whole_gpu)
            while True:
                if loaded.plan.scratch_bytes > self.scratch_bytes:
                    larger = driver.Buffer(loaded.plan.scratch_bytes, self._device, stream)
                    scratch = larger.address
                if loaded.launch(addresses, scratch, scalars, stream):
                    return
                loaded = self._load(_lower_limits(loaded.gpu, loaded.plan.launches[0]))
                # Remember the smaller plan. A later call may be captured in a CUDA graph, and a
                # refused launch would spoil that capture.
                self._in_green_contexts[green_context] = loaded


class LoadedPlan:
    """A plan whose kernels are loaded."""

    def __init__(self, plan: Plan, gpu: Gpu, device: int) -> None:
        self.plan = plan
        self.gpu = gpu
        with _loading:
            self._functions = [int(_function(each.config, device)) for each in plan.launches]
        self._spare_arguments = [self._new_arguments()]

    def launch(
        self,
        addresses: Sequence[int],
        scratch: int,
        scalars: Sequence[float],
        stream: int,
        context: int = 0,
        valid_length: int | None = None,
    ) -> bool:
        """Launch the kernels, and return True. If that is refused, run nothing and return False.

        It is refused if the blocks that wait for each other do not fit on the GPU, or if a
        `context` is given and is not the current one.

        `valid_length` is how many elements the first row of a causal call sees. The chunks of a
        host array share a plan but differ in that number, so each passes its own.
        """
        # Another thread or a signal handler may launch the same plan meanwhile. So a launch takes
        # a set of arguments off the list while it uses them, and makes a new set if none is left.
        try:
            taken = self._spare_arguments.pop()
        except IndexError:
            taken = self._new_arguments()
        get_context, current, fill, params, valid_length_field, launch_kernel, launches, _ = taken
        if context and (get_context() or current.value != context):
            self._spare_arguments.append(taken)
            return False
        fill(params, 0, scratch, *scalars, *addresses)
        if valid_length is not None:
            valid_length_field.value = valid_length
        for stream_field, arguments in launches:
            stream_field.value = stream
            if status := launch_kernel(*arguments):
                if status not in _TOO_LARGE:  # Only a plan's first launch can be too large.
                    checked((cu.CUresult(status),))
                return False
        self._spare_arguments.append(taken)
        return True

    def _new_arguments(self) -> tuple[Any, ...]:
        """Return the memory that the driver reads a launch from, and the means to fill it in.

        It is a plain tuple, which is the quickest to unpack:

            get_context, current  a call that writes the current context's handle into `current`
            fill, params          a function that sets the first fields of `Params`, and its memory
            valid_length          that field of `params`
            launch_kernel         `cuLaunchKernelEx`
            launches              for each launch, its stream's field and the arguments of that call
            configs               the owners of the memory that those arguments point to
        """
        plan = self.plan
        assert plan.params is not None
        # Numba passes each number of a tuple as a kernel parameter of its own. Each gets 8 bytes.
        numbers = list(_flatten(plan.params))
        params = (ctypes.c_int64 * len(numbers))(*map(int, numbers))
        start = ctypes.addressof(params)
        pointers = (Pointer * len(numbers))(*range(start, start + 8 * len(numbers), 8))
        fill = struct.Struct(f"q{len(plan.params.scalars)}d{len(plan.params.addresses)}q").pack_into
        before = _flatten(plan.params[: Params._fields.index("valid_length")])
        valid_length = ctypes.c_int64.from_buffer(params, 8 * len(list(before)))

        configs = [_launch_config(launch) for launch in plan.launches]
        launches = [
            (
                Pointer.from_address(config.hStream.getPtr()),
                (Pointer(config.getPtr()), Pointer(function), pointers, None),
            )
            for function, config in zip(self._functions, configs, strict=True)
        ]
        # The two calls that every launch makes go through ctypes, which has less overhead.
        library = driver_library()
        current = Pointer()
        get_context = partial(library.cuCtxGetCurrent, ctypes.byref(current))
        launch_kernel = library.cuLaunchKernelEx
        return get_context, current, fill, params, valid_length, launch_kernel, launches, configs


@uninterrupted()
def _load(layout: Layout, choice: Choice, device: int, gpu: Gpu) -> LoadedPlan:
    """Plan a call and load its kernels. If the driver cannot run them, plan with lower limits.

    The planner's limits are those of a whole chip. A partition of one, or a cut-down chip, has
    lower ones, and the driver can check those only for a kernel that is loaded.
    """
    while True:
        plan = plan_for(layout, gpu, choice)
        if _fits(plan.launches[0], device):
            return LoadedPlan(plan, gpu, device)
        gpu = _lower_limits(gpu, plan.launches[0])


def _lower_limits(gpu: Gpu, too_large: Launch) -> Gpu:
    """Return limits that rule out a launch whose blocks could not all run at the same time."""
    if too_large.config.is_cooperative:
        return gpu._replace(has_cooperative_launch=False)
    return gpu._replace(max_cluster_size=too_large.grid[1] // 2)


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
    """Return a config's kernel, loaded on a device and allowed all of a block's shared memory."""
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
    """Return a launch in the form that the driver takes, with no stream yet."""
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
