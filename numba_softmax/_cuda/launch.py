"""Loading kernels and starting them, with all that can be prepared done ahead of the call."""

import ctypes
import struct
import threading
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

from cuda.bindings import driver as cu

from .._plan.build import Launch, Plan
from .._plan.variant import Variant
from . import driver
from .cache import cubin_for
from .driver import checked
from .presence import DRIVER

Pointer = ctypes.c_void_p
_loading = threading.Lock()


class Launcher(threading.local):
    """Starts a plan's kernels. Each thread gets its own copy of the argument to fill in."""

    def __init__(self, plan: Plan, device: int) -> None:
        assert plan.problem is not None
        words = list(_flatten(plan.problem))
        argument = (ctypes.c_int64 * len(words))(*map(int, words))
        start = ctypes.addressof(argument)
        pointers = (Pointer * len(words))(*range(start, start + 8 * len(words), 8))
        self.configs, kernels = [_config(launch) for launch in plan.launches], []
        for launch, config in zip(plan.launches, self.configs, strict=True):
            with _loading:
                function = Pointer(int(_function(launch.variant, device)))
            stream_field = Pointer.from_address(config.hStream.getPtr())
            kernels.append((stream_field, (Pointer(config.getPtr()), function, pointers, None)))
        fusion = plan.launches[0].variant.fusion
        changing = len(plan.problem.addresses) - plan.constants
        fill = struct.Struct(f"q{len(fusion.scalars)}d{changing}q").pack_into
        self.scratch_bytes, self.device = plan.scratch_bytes, device
        # The two calls that every launch makes go through ctypes, which has less overhead.
        library, current = ctypes.CDLL(DRIVER), Pointer()
        calls = partial(library.cuCtxGetCurrent, ctypes.byref(current)), library.cuLaunchKernelEx
        # One attribute, because each lookup on a thread-local object costs as much as a call.
        self.ready = *calls, fill, argument, kernels, current, int(driver.context(device))

    def start(
        self, addresses: Sequence[int], scratch: int, scalars: Sequence[float], stream: int
    ) -> None:
        update_current, launch_kernel, fill, argument, kernels, current, context = self.ready
        update_current()
        if current.value != context:
            with driver.using(self.device):
                self.start(addresses, scratch, scalars, stream)
            return
        fill(argument, 0, scratch, *scalars, *addresses)
        for stream_field, arguments in kernels:
            stream_field.value = stream
            if status := launch_kernel(*arguments):
                checked((cu.CUresult(status),))


def _flatten(value: Any) -> Iterator[float]:
    """Yield the numbers in nested tuples, which Numba passes as one parameter each."""
    if isinstance(value, tuple):
        for each in value:
            yield from _flatten(each)
    else:
        yield value


@cache
def _function(variant: Variant, device: int) -> Any:
    cubin, attribute = cubin_for(variant), cu.CUfunction_attribute
    settings = {
        attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: driver.facts(device).shared_bytes
    }
    if variant.scope == "cluster":
        settings[attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED] = 1
    with driver.using(device):
        module = checked(cu.cuModuleLoadData(cubin))
        function = checked(cu.cuModuleGetFunction(module, variant.entry.encode()))
        for name, value in settings.items():
            checked(cu.cuFuncSetAttribute(function, name, value))
    return function


def _config(launch: Launch) -> Any:
    config, attributes = cu.CUlaunchConfig(), []
    config.gridDimX, config.gridDimY, config.gridDimZ = *launch.grid, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.threads, 1, 1
    config.sharedMemBytes = launch.shared_bytes

    def attribute(name: str) -> Any:
        attributes.append(cu.CUlaunchAttribute())
        attributes[-1].id = getattr(cu.CUlaunchAttributeID, "CU_LAUNCH_ATTRIBUTE_" + name)
        return attributes[-1].value

    if launch.variant.scope == "cluster":
        cluster = attribute("CLUSTER_DIMENSION").clusterDim
        cluster.x, cluster.y, cluster.z = 1, launch.grid[1], 1
    if launch.variant.scope == "grid" and launch.variant.phase == "whole":
        attribute("COOPERATIVE").cooperative = 1
    if launch.overlap:
        attribute("PROGRAMMATIC_STREAM_SERIALIZATION").programmaticStreamSerializationAllowed = 1
    config.attrs, config.numAttrs = attributes, len(attributes)
    return config
