"""The pieces that every kernel is put together from, made for one variant."""

from typing import NamedTuple

from ..._operations import OPERATIONS, Function, Reduction, Row, Summary
from ..._plan.variant import Variant
from ..loads import Loads, loads_for
from ..places import places_for
from ..reduce import Team, team
from ..share import Values
from ..stores import Stores, stores_for
from ..target import device, primitives


class Tracks(NamedTuple):
    """The operation's steps, applied to each of a thread's tracks."""

    empty: tuple[Summary, ...]
    summarise: Function  # (values, start, stop, rows) -> summaries
    merge: Function  # (summaries, summaries, rows) -> summaries
    finish: Function  # (the thread's summaries, the whole rows', rows) -> rules


def toolkit(variant: Variant) -> tuple[Loads, Tracks, Team, Stores]:
    steps = OPERATIONS[variant.operation].steps(primitives.MATHS[variant.real], variant.fusion)
    tracks = Tracks(
        (steps.reduction.empty,) * variant.tracks,
        primitives.unrolled([_summariser(variant, steps.reduction)] * variant.tracks),
        primitives.zipped(steps.reduction.merge),
        primitives.zipped(steps.finish),
    )
    places = places_for(variant)
    loads, stores = loads_for(variant, places, steps.prepare), stores_for(variant, places, steps)
    return loads, tracks, team(variant, steps.reduction), stores


def _summariser(variant: Variant, reduction: Reduction) -> Function:
    (nothing, add, close), last = reduction.tally, variant.held[0] - 1
    floor, has_peak = reduction.empty[0], reduction.has_peak

    @device
    def summarise(track: int, values: Values, start: int, stop: int, rows: Row) -> Summary:
        peak, sums, row = floor, nothing, rows[track]
        if has_peak:
            for i in range(start, stop):
                peak = max(peak, values[0, track, i])
        for i in range(start, stop):
            sums = add(sums, (values[0, track, i], values[last, track, i]), peak, row)
        return close(peak, sums)

    return summarise
