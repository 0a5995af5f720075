"""Host arrays on the GPU: upload, run, download."""

from collections.abc import Sequence
from typing import Any

from . import driver
from .launch import Launcher


def run(launcher: Launcher, arrays: Sequence[Any], scale: float, device: int, stream: int) -> None:
    """Compute the last of `arrays` from the others. None may have gaps or negative strides."""
    buffers = [driver.Buffer(array.nbytes, device, stream) for array in arrays]
    scratch = driver.Buffer(launcher.scratch_bytes, device, stream)
    for buffer, array in zip(buffers[:-1], arrays, strict=False):
        buffer.upload(array.ctypes.data, array.nbytes)
    launcher.start([buffer.address for buffer in buffers], scratch.address, scale, stream)
    buffers[-1].download(arrays[-1].ctypes.data, arrays[-1].nbytes)
