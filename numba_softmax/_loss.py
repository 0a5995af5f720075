"""Cross entropy takes two launches: a loss for each row, and then their sum or mean."""

from typing import Any

from . import _arguments, _arrays
from ._dispatch import Run, call
from ._options import Options
from ._types import compute_type, promoted

REDUCTIONS = ("mean", "sum", "none")


def cross_entropy(
    x: Any, out: Any, axis: Any, options: Options, reduction: Any, run: Run, saved: bool = False
) -> list[Any]:
    """Return the loss. If `saved`, what its gradient needs follows: counted, mass and divisor."""
    if not (isinstance(reduction, str) and reduction in REDUCTIONS):
        raise ValueError(f'reduction must be "mean", "sum" or "none"; got {reduction!r}')
    if axis is None or isinstance(axis, tuple | list):
        raise TypeError(f"axis must be one integer, that of the classes; got {axis!r}")
    reports = ("counted", "mass") if saved else ("counted",) * (reduction == "mean")
    if reduction == "none":
        return call("cross_entropy", (x, out), axis, options, run, reports=reports)

    dtype, kernel, device, stream = run
    types = [_arrays.type_of("x", x, x)]
    if out is not None:
        types.append(_arrays.type_of("out", out, x, shape=()))
    if dtype is not None:
        types.append(_arguments.float_type(dtype))
        if out is not None and types[-1] != types[-2]:
            raise TypeError(f"dtype is {types[-1]}, but out holds {types[-2]}")

    # The rows' losses keep the precision of the work, and are rounded once, when they are added up.
    for_rows = compute_type(types), kernel, device, stream
    losses, *kept = call("cross_entropy", (x, None), axis, options, for_rows, False, reports, False)
    for_all = promoted(types[-1:]), None, "cuda" if kernel else device, stream
    if reduction == "sum":
        return call("sum", (losses, out), None, {}, for_all) + kept
    given, reports = (losses, kept[0], out), ("divisor",) * saved
    loss, *divisor = call("mean", given, None, {}, for_all, reports=reports)
    return [loss, *kept, *divisor]
