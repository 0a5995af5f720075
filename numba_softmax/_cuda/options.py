"""Reading the options that have one value for a whole row."""

from typing import Any

from .._operations import Function
from .._operations.fusion import EXACT
from .._plan.variant import Problem, Variant
from .._types import DTYPES
from .target import device, memory, primitives


def row_reader(variant: Variant) -> Function:
    """Return `f(problem, origins, whether the thread has a row)`: a `row` for each track."""
    fields = {name: _field(variant, name) for name in variant.fusion.row_fields}
    return primitives.records(fields, variant.tracks)


def _field(variant: Variant, name: str) -> Function:
    real = "float64" if name in EXACT else variant.real
    if name == "classes":
        return device(lambda problem, origins, busy: problem.length)
    if name in variant.fusion.scalars:
        slot, convert = variant.fusion.scalars.index(name), DTYPES[real].type
        return device(lambda problem, origins, busy: convert(problem.scalars[slot]))

    k = variant.operand(name)
    read = memory.reader("global", variant.types[k], 1, real, 0.0)

    @device
    def of_track(track: int, problem: Problem, origins: tuple[int, ...], busy: bool) -> Any:
        return read(origins[k] + track * problem.kept.strides[k][0], busy)[0]

    return primitives.unrolled([of_track] * variant.tracks)
