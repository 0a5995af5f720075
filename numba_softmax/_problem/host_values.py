"""Checks of what the arrays of a call on the host hold.

Those on a GPU are not checked, since that would wait for it. The kernels spoil a wrong value's row.
"""

import numpy as np

from .._support.dtypes import Array
from .options import Options
from .request import Request
from .scalars import below_one, not_negative, positive, share
from .shapes import reduced_axes

_RANGES = {
    "temperature": positive,
    "top_p": share,
    "min_p": share,
    "uniform": below_one,
    "label_smoothing": share,
    "z_loss": not_negative,
}


def check_host_values(request: Request, options: Options, shape: tuple[int, ...]) -> None:
    """Check what the arrays among a host call's options hold. `shape` is the input's."""
    operation = request.operation
    for name in operation.fusion.arrays:
        if (check := _RANGES.get(name)) and (values := options[name]).size:
            if name == "temperature" and operation.holds_indices("out"):
                check = not_negative  # A draw may be greedy.
            check(name, float(np.min(values)))
            check(name, float(np.max(values)))
    if "offsets" in options:
        _check_offsets(options["offsets"], shape[reduced_axes(request.axis, len(shape))[0]])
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
