"""Sending an operation and its options to where its first input lives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _arguments, _on_gpu, _on_host, _options
from ._arrays import gpu_library
from ._operations import OPERATIONS, PLAIN
from ._options import Options

Run = tuple[Any, Any, Any, Any]  # dtype, kernel, device and stream, as the caller gave them.


def call(
    operation: str,
    given: tuple[Any, ...],
    axis: Any,
    options: Options,
    run: Run,
    keepdims: bool = False,
    reports: tuple[str, ...] = (),
    final: bool = True,
) -> list[Any]:
    """Return the result and the reports. `given` is the inputs and then `out`, or None for it."""
    (dtype, kernel, device, stream), library = run, gpu_library(given[0])
    if library:
        is_plain = given[1] is dtype is kernel is device is stream is None and len(given) == 2
        if (
            is_plain
            and type(axis) is int
            and not (options or reports or keepdims or library.hands_over)
        ):
            return _on_gpu.run_plain(operation, axis, library, given[0])
    elif np.ma.isMaskedArray(given[0]) and OPERATIONS[operation].inputs == ("x",):
        x, mask = given[0].data, given[0].mask
        given, options = (x, *given[1:]), {**options, "mask": _options.operand("mask", mask)}

    fusion = PLAIN
    scalars: Sequence[float] = ()
    if options or reports:
        fusion, arrays, scalars = _options.split(options, reports)
        given += tuple(arrays)
    request = _arguments.request(operation, axis, dtype, kernel, device, keepdims, fusion)
    if stream is not None:
        stream = _arguments.stream(stream)
    if library:
        return _on_gpu.run(request, library, given, scalars, stream, final)
    return _on_host.run(request, given, scalars, stream)
