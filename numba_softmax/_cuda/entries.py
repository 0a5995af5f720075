"""Reading the options that have a value for each element."""

from typing import Any

from .._operations import Function, Hook
from .._plan.variant import Problem, Variant
from .._types import DTYPES
from .places import addresser
from .share import Share
from .target import device, memory, primitives

divide, narrow, unrolled = primitives.divide, primitives.narrow, primitives.unrolled
Position = tuple[int, int]  # A vector's index, and the first element of it to read.


def entry_reader(variant: Variant, hook: Hook, count: int) -> Function:
    """Return `f(problem, share, position, wanted)`: the hook's `entry` for `count` elements."""
    return primitives.records({name: _field(variant, name, count) for name in hook.fields}, count)


def _field(variant: Variant, name: str, count: int) -> Function:
    if name in ("causal", "targets"):
        return unrolled([_comparer(variant, name == "causal")] * count)
    if name in variant.fusion.scalars:
        slot, real = variant.fusion.scalars.index(name), DTYPES[variant.real].type
        return device(lambda problem, share, position, wanted: real(problem.scalars[slot]))

    k = variant.operand(name)
    address, mode = addresser(variant, k), variant.modes[k]
    run = 1 if mode == "scalar" else count
    shifted = mode == "shifted" and run > 1
    read = memory.reader("global", variant.types[k], run, variant.real, 0.0, shifted)

    @device
    def element(e: int, problem: Problem, share: Share, position: Position, wanted: bool) -> Any:
        return read(address(problem, share, position[0], position[1] + e), wanted)[0]

    @device
    def vector(problem: Problem, share: Share, position: Position, wanted: bool) -> Any:
        return read(address(problem, share, position[0], 0), wanted)

    return unrolled([element] * count) if run == 1 else vector


def _comparer(variant: Variant, causal: bool) -> Function:
    """Return the step that says if an element is before the causal limit, or is the target."""
    tracks, along = variant.tracks, variant.along

    @device
    def compare(e: int, problem: Problem, share: Share, position: Position, wanted: bool) -> bool:
        i, track = divide(position[1] + e, tracks)
        if causal:
            mark = share.origins[-1] + track * problem.kept.strides[-1][0]
        else:
            mark = int(share.rows[track].targets)
        # Clamped, the distance fits 32 bits and is shared by the whole vector.
        distance = narrow(max(min(mark - position[0], along), -1))
        return i < distance if causal else i == distance

    return compare
