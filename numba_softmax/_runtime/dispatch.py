"""Sending an operation and its options to where its first input lives."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from .._arrays.adapters import gpu_library
from .._operations.fusion import PLAIN
from .._operations.modes import Mode
from .._operations.registry import OPERATIONS
from .._problem.option_values import operand
from .._problem.options import Options, split
from .._problem.request import make_request, stream_handle
from .._support.dtypes import Array
from . import device as on_device
from . import host as on_host


def call(
    name: str,
    arrays: tuple[Array, ...],
    axis: object,
    options: Options,
    *,
    dtype: DTypeLike | None = None,
    kernel: str | None = None,
    device: str | None = None,
    stream: object = None,
    keepdims: bool = False,
    row_outputs: tuple[str, ...] = (),
    mode: Mode = "full",
    is_intermediate: bool = False,
) -> list[Array]:
    """Run an operation of the registry, and return its result followed by `row_outputs`.

    Args:
        arrays: The inputs, and then `out` or None.
        options: As `_problem/option_values.py` makes them.
        is_intermediate: Whether the results only feed another call on the same stream.

    The other arguments are as the user gave them, and are checked here.
    """
    x = arrays[0]
    library = gpu_library(x)
    if library:
        if (
            arrays[1] is dtype is kernel is device is stream is None
            and type(axis) is int
            and mode == "full"
            and len(arrays) == 2
            and not (options or row_outputs or keepdims or library.needs_handoff)
        ):
            return on_device.run_plain(name, axis, library, x)
    elif np.ma.isMaskedArray(x) and OPERATIONS[name].inputs == ("x",):
        arrays = (x.data, *arrays[1:])
        options = {**options, "mask": operand("mask", x.mask)}

    fusion = PLAIN
    scalars: Sequence[float] = ()
    if options or row_outputs:
        fusion, option_arrays, scalars = split(options, row_outputs)
        arrays += tuple(option_arrays)
    request = make_request(name, axis, dtype, kernel, device, keepdims, fusion, mode)
    handle = None if stream is None else stream_handle(stream)
    if library:
        return on_device.run(request, library, arrays, scalars, handle, is_intermediate)
    return on_host.run(request, arrays, scalars, handle)
