"""Checks of what the arrays of a call on the host hold.

Those on a GPU are not checked, since that would wait for it. The kernels spoil a wrong value's row.
"""

import numpy as np

from .._options.table import Options, option
from .._options.values import in_range
from .._support.dtypes import Array
from .request import Request
from .shapes import reduced_axes


def check_host_values(request: Request, options: Options, shape: tuple[int, ...]) -> None:
    """Check what the arrays among a host call's options hold. `shape` is the input's."""
    operation = request.operation
    for name in operation.fusion.arrays:
        if option(name).check and (values := options[name]).size:
            for extreme in (np.min(values), np.max(values)):
                in_range(name, float(extreme), draws=operation.holds_indices("out"))
    if "offsets" in options:
        _check_offsets(options["offsets"], shape[reduced_axes(request.axis, len(shape))[0]])
    order = options.get("order")
    if order is not None and order.size and not 0 <= order.min() <= order.max() < order.size:
        raise ValueError("offsets has been changed since groups_of made it")
    if operation.reads_target:
        name = operation.argument_name("targets")
        targets = np.asarray(options["targets"])
        classes = shape[reduced_axes(request.axis, len(shape))[0]]
        wrong = ((targets < 0) | (targets >= classes)) & (targets != options["ignore_index"])
        if wrong.any():
            raise ValueError(
                f"{name} holds {int(targets[wrong][0])}, which is neither one of "
                f"the {classes} classes nor ignore_index"
            )


def _check_offsets(offsets: Array, length: int) -> None:
    if offsets[0] != 0 or offsets[-1] != length:
        raise ValueError(
            f"offsets must go from 0 to {length}, the length of x along axis; "
            f"they go from {offsets[0]} to {offsets[-1]}"
        )
    if (falls := offsets[1:] < offsets[:-1]).any():
        at = falls.argmax()
        raise ValueError(
            f"offsets must never fall; they go from {offsets[at]} to {offsets[at + 1]}"
        )
