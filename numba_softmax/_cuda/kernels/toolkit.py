"""The pieces that every kernel is put together from, made for one variant."""

from typing import NamedTuple

from ..._operations import OPERATIONS, Function, Summary
from ..._plan.variant import Variant
from ..loads import Loads, loads_for
from ..places import places_for
from ..reduce import Team, team
from ..stores import Stores, stores_for
from ..target import primitives


class Tracks(NamedTuple):
    """The operation's steps, applied to each of a thread's tracks."""

    empty: tuple[Summary, ...]
    summarise: Function  # (values, start, stop, rows) -> summaries
    merge: Function  # (summaries, summaries, rows) -> summaries
    finish: Function  # (the thread's summaries, the whole rows', rows) -> rules


def toolkit(variant: Variant) -> tuple[Loads, Tracks, Team, Stores]:
    steps = OPERATIONS[variant.operation].steps(primitives.MATHS[variant.real], variant.fusion)
    empty, summarise, _, merge = steps.reduction
    tracks = Tracks(
        (empty,) * variant.tracks,
        primitives.unrolled([summarise] * variant.tracks),
        primitives.zipped(merge),
        primitives.zipped(steps.finish),
    )
    places = places_for(variant)
    loads, stores = loads_for(variant, places, steps.prepare), stores_for(variant, places, steps)
    return loads, tracks, team(variant, steps.reduction), stores
