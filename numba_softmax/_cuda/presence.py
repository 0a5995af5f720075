"""Whether this process has a GPU to use, found out without importing Numba or making a context."""

import ctypes
import os
import sys
import warnings
from importlib.util import find_spec

from .._support import forks
from .._support.interrupts import uninterrupted

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0")


def driver_library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@forks.cache  # A child of a process that uses the GPU cannot, so it gets the CPU.
@uninterrupted()
def obstacle() -> str | None:
    """Return why kernels cannot run on a GPU here, or None if they can."""
    try:
        driver = driver_library()
    except OSError:
        return "there is no NVIDIA driver"
    if status := driver.cuInit(0):
        return f"the NVIDIA driver found no usable GPU (CUDA error {status})"
    missing: str | None
    if find_spec("numba_cuda") is None:
        version = ctypes.c_int()
        driver.cuDriverGetVersion(ctypes.byref(version))
        extra = "cu13" if version.value >= 13000 else "cu12"
        missing = (
            f"there is an NVIDIA GPU, but numba_softmax was installed without its [{extra}] extra"
        )
    else:
        missing = _missing_compiler(_capability(driver))
    if missing:
        warnings.warn(f"{missing}, so host arrays run on the CPU", RuntimeWarning, stacklevel=2)
    return missing


def check_capability(capability: tuple[int, int]) -> None:
    if missing := _missing_compiler(capability):
        raise RuntimeError(f"{missing}. To go on without, copy the arrays to the host")


def _capability(driver: ctypes.CDLL) -> tuple[int, int]:
    """Return that of this thread's GPU, or else of the first, without making a context."""
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    driver.cuCtxGetDevice(ctypes.byref(device))
    driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), device)
    return major.value, minor.value


def _missing_compiler(capability: tuple[int, int]) -> str | None:
    """Return what is wrong if the installed toolkit cannot compile for a GPU."""
    from cuda.bindings import nvrtc

    _, supported = nvrtc.nvrtcGetSupportedArchs()
    major, minor = capability
    if 10 * major + minor in supported:
        return None
    is_old = 10 * major + minor < min(supported)
    remedy = "numba_softmax's [cu12] extra in place of [cu13]" if is_old else "a newer toolkit"
    return (
        f"the installed CUDA toolkit cannot compile for this GPU, of compute capability "
        f"{major}.{minor} (install {remedy})"
    )


def require(who: str, alternative: str = "") -> None:
    """Raise a RuntimeError unless there is a GPU, or the simulator."""
    if not SIMULATED and (cause := obstacle()):
        remedy = f"{alternative}set NUMBA_ENABLE_CUDASIM=1 before Python starts to simulate one"
        raise RuntimeError(f"{who} needs a GPU, but {cause}. To go on without, {remedy}")
