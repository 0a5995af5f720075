"""Whether this process has a GPU to use, found out without importing anything of CUDA's."""

import ctypes
import os
import sys
import warnings
from importlib.util import find_spec

from .._support import forks

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0")


def driver_library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@forks.cache  # A child of a process that uses the GPU cannot, so it gets the CPU.
def obstacle() -> str | None:
    """Return why kernels cannot run on a GPU here, or None if they can."""
    try:
        driver = driver_library()
    except OSError:
        return "there is no NVIDIA driver"
    if status := driver.cuInit(0):
        return f"the NVIDIA driver found no usable GPU (CUDA error {status})"
    if find_spec("numba_cuda") is None:
        version = ctypes.c_int()
        driver.cuDriverGetVersion(ctypes.byref(version))
        extra = "cu13" if version.value >= 13000 else "cu12"
        missing = (
            f"there is an NVIDIA GPU, but numba_softmax was installed without its [{extra}] extra"
        )
        warnings.warn(f"{missing}, so it runs on the CPU", RuntimeWarning, stacklevel=2)
        return missing
    return None


def require(who: str, alternative: str = "") -> None:
    """Raise a RuntimeError unless there is a GPU, or the simulator."""
    if not SIMULATED and (cause := obstacle()):
        remedy = f"{alternative}set NUMBA_ENABLE_CUDASIM=1 before Python starts to simulate one"
        raise RuntimeError(f"{who} needs a GPU, but {cause}. To go on without, {remedy}")
