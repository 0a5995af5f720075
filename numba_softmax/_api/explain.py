"""Showing how a call would run."""

from .._arrays.adapters import gpu_library
from .._cuda import presence
from .._plan import Plan
from .._problem.request import Axis, make_request
from .._runtime import device as on_device
from .._runtime import host as on_host
from .._support.dtypes import Array


def explain(
    x: Array, axis: Axis = -1, *, kernel: str | None = None, device: str | None = None
) -> Plan:
    """Return the plan that `softmax` would follow, without compiling or running anything.

    Its `kernel` is one of `KERNELS`, or "cpu", and its `repr` says why.
    """
    request = make_request("softmax", axis, kernel=kernel, device=device)
    library = gpu_library(x)
    return on_device.explain(request, library, x) if library else on_host.explain(request, x)


def has_gpu() -> bool:
    """Return whether `device="cuda"` works, as it does in the simulator. This starts CUDA.

    >>> y = ns.softmax([1.0, 2.0], device="cuda" if ns.has_gpu() else "cpu")
    """
    return presence.SIMULATED or presence.obstacle() is None
