"""Checks of the values that are on the host: a call's numbers, and the contents of its host arrays.

Arrays on a GPU are not checked, since reading them would wait for the GPU. There, a kernel gives
NaN for the row of a bad value such as a negative temperature.

The add-ons' options `offsets`, `order` and `targets` are checked here too, if a call has them.
"""

from collections.abc import Callable, Sequence

import numpy as np

from .._operations.fused import FusedOperation
from .._options.table import Options, option
from .._options.values import (
    LIMITED_IN_MAGNITUDE,
    check_magnitudes,
    in_range,
    magnitude_error,
    magnitudes_of,
)
from .._support.dtypes import Array
from .request import Request
from .shapes import reduced_axes

# These operations accept a temperature below the smallest normal float. Kernels clamp its inverse,
# and that does no harm here, since the maximum gets all the probability either way.
_TAKE_ANY_LOW_TEMPERATURE = ("softmax", "softmax_backward", "threshold", "sample", "drawn_log_prob")


def scalar_checker(
    operation: FusedOperation, dtype: str
) -> Callable[[Sequence[float]], None] | None:
    """Return a function that checks the magnitudes of a call's numbers, or None if none has limits.

    `dtype` is the accumulator type, to which the kernels will round them.
    """
    bounds = []
    for k, name in enumerate(operation.fusion.scalars):
        if name in LIMITED_IN_MAGNITUDE:
            least, most = magnitudes_of(name, dtype)
            if name == "temperature" and operation.name in _TAKE_ANY_LOW_TEMPERATURE:
                least = 0.0
            bounds.append((k, name, least, most))

    def check(scalars: Sequence[float]) -> None:
        for k, name, least, most in bounds:
            if not least <= abs(scalars[k]) <= most and 0 < abs(scalars[k]) < np.inf:
                raise magnitude_error(name, scalars[k], dtype)

    return check if bounds else None


def check_array(name: str, values: Array, dtype: str, *, draws: bool) -> None:
    """Check that a host array is in its option's range, and will be so when rounded to `dtype`."""
    if option(name).check and values.size:
        lowest, highest = float(values.min()), float(values.max())
        in_range(name, lowest, draws=draws)
        in_range(name, highest, draws=draws)
        least, most = magnitudes_of(name, dtype)
        if least <= lowest and highest <= most:  # The usual case needs no other pass.
            return
    if name in LIMITED_IN_MAGNITUDE:
        check_magnitudes(name, values, dtype)


def check_host_values(
    request: Request, options: Options, shape: tuple[int, ...], dtype: str
) -> None:
    """Check the options that are host arrays, given the input's shape and the accumulator type."""
    operation = request.operation
    for name in operation.fusion.arrays:
        check_array(name, options[name], dtype, draws=operation.holds_indices("out"))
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
