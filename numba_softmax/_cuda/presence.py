"""Whether this process has a GPU to use, found out without importing Numba or making a context."""

import ctypes
import os
import re
import sys
import warnings
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec

from .._support import forks
from .._support.interrupts import uninterrupted
from . import toolkit

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0")
# The oldest numba-cuda that is supported, and the first that is too new, as in pyproject.toml.
NUMBA_CUDA_RANGE = (0, 30, 4), (0, 31)


def driver_library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@forks.cache  # Asked again after a fork, since a child cannot use CUDA if its parent has.
@uninterrupted()
def obstacle() -> str | None:
    """Return why kernels cannot run on a GPU here, or None if they can."""
    try:
        driver = driver_library()
    except OSError:
        return "there is no NVIDIA driver"
    if status := driver.cuInit(0):
        return f"the NVIDIA driver found no usable GPU (CUDA error {status})"
    if fault := _install_fault() or toolkit.capability_fault(_capability(driver)):
        warnings.warn(f"{fault}, so host arrays run on the CPU", RuntimeWarning, stacklevel=2)
    return fault


@uninterrupted()
def check_install() -> None:
    """Raise a RuntimeError unless the installed packages can serve arrays that are on a GPU."""
    _refuse_gpu_arrays(_install_fault())


def check_capability(capability: tuple[int, int]) -> None:
    """Raise a RuntimeError unless the installed toolkit can compile for such a GPU."""
    _refuse_gpu_arrays(toolkit.capability_fault(capability))


@cache
def require_compiler(capability: tuple[int, int]) -> None:
    """Raise a RuntimeError unless kernels can be compiled, whether or not they could run here."""
    if fault := _install_fault(for_driver=False) or toolkit.capability_fault(capability):
        raise RuntimeError(f"the kernel cannot be compiled, because {fault}")


def _refuse_gpu_arrays(fault: str | None) -> None:
    if fault:
        raise RuntimeError(f"{fault}. To go on without, copy the arrays to the host")


@uninterrupted()
def require_numba_cuda(module: str) -> None:
    """Raise an ImportError unless numba-cuda can compile and link by itself, or is simulated."""
    if not SIMULATED and (fault := _install_fault() or toolkit.link_fault()):
        raise ImportError(
            f"{module} cannot compile kernels, because {fault}. To go on without, set "
            "NUMBA_ENABLE_CUDASIM=1 before Python starts to simulate a GPU"
        )


def _install_fault(*, for_driver: bool = True) -> str | None:
    """Return what is wrong with the installed packages and the command that mends it, or None.

    With `for_driver`, it is also a fault if the driver is too old to run what they compile.
    """
    driver = _driver_major()
    # Suggest the extra for the newest CUDA that the driver runs, but none newer than the installed
    # cuda-bindings, whose release PyTorch or another library may depend on.
    bindings = _version("cuda-bindings")[:1]
    major = max(12, min(13, driver or 13, *bindings))
    install = toolkit.install_extra(major)
    if find_spec("numba_cuda") is None or not bindings:
        return f"numba_softmax was installed without its [cu{major}] extra (run `{install}`)"
    least, too_new = NUMBA_CUDA_RANGE
    if not least <= (found := _version("numba-cuda")) < too_new:
        return "numba-cuda {} is installed, and not one from {} to before {} (run `{}`)".format(
            *(".".join(map(str, each)) for each in (found, least, too_new)), install
        )
    try:
        # The driver must run the bindings, and load what the linker makes.
        needed = max(*bindings, toolkit.linker_release()[0])
        toolkit.nvvm_release()
    except RuntimeError:  # A library was not found.
        return f"CUDA's compiler or linker is not installed (run `{install}`)"
    if for_driver and driver and driver < needed:
        remedy = f"run `{toolkit.SWITCH_TO_CU12}`" if driver == 12 else "update the driver"
        return f"the driver is for CUDA {driver}, and the toolkit for CUDA {needed} ({remedy})"
    return None


def _version(package: str) -> tuple[int, ...]:
    """Return a package's version, or nothing if it is not installed."""
    try:
        return tuple(map(int, re.findall(r"\d+", version(package))[:3]))
    except PackageNotFoundError:
        return ()


def _driver_major() -> int | None:
    """Return the newest major release of CUDA that the driver runs, if there is a driver."""
    release = ctypes.c_int()
    try:
        driver_library().cuDriverGetVersion(ctypes.byref(release))
    except OSError:
        return None
    return release.value // 1000


def _capability(driver: ctypes.CDLL) -> tuple[int, int]:
    """Return the compute capability of this thread's GPU, or else of the first. Make no context."""
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    driver.cuCtxGetDevice(ctypes.byref(device))
    driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), device)
    return major.value, minor.value


def require(who: str, alternative: str = "") -> None:
    """Raise a RuntimeError unless there is a GPU, or the simulator.

    The message says that `who` needs a GPU, and suggests the simulator. `alternative` is another
    remedy, which is put before that suggestion and so must end in "or ".
    """
    if not SIMULATED and (cause := obstacle()):
        remedy = f"{alternative}set NUMBA_ENABLE_CUDASIM=1 before Python starts to simulate one"
        raise RuntimeError(f"{who} needs a GPU, but {cause}. To go on without, {remedy}")
