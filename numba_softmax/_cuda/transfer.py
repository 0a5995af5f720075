"""Host arrays on the GPU: upload, run, download."""

from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import byte_bounds

from . import driver
from .launch import Launcher


def run(
    launcher: Launcher,
    arrays: Sequence[Any],
    written: Sequence[bool],
    scalars: Sequence[float],
    stream: int,
) -> None:
    """Compute the `written` arrays from the others. None may have gaps or negative strides."""
    spans = [(low, high - low) for low, high in map(byte_bounds, arrays)]
    buffers = [driver.Buffer(size, launcher.device, stream) for _, size in spans]
    scratch = driver.Buffer(launcher.scratch_bytes, launcher.device, stream)
    for buffer, span, is_result in zip(buffers, spans, written, strict=True):
        if not is_result:
            buffer.upload(*span)
    launcher.start([buffer.address for buffer in buffers], scratch.address, scalars, stream)
    for buffer, span, is_result in zip(buffers, spans, written, strict=True):
        if is_result:
            buffer.download(*span)
