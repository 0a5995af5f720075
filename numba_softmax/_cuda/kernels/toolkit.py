"""The pieces that every kernel is put together from, made for one variant."""

from typing import NamedTuple

from ..._operations import OPERATIONS, Function, Pair
from ..._plan.variant import Variant
from ..access import Access, access
from ..reduce import Team, team
from ..target import primitives


class Tracks(NamedTuple):
    """The operation's steps, applied to each of a thread's tracks."""

    empty: tuple[Pair, ...]
    summarise: Function  # (values, start, stop) -> summaries
    merge: Function  # (summaries, summaries) -> summaries
    finish: Function  # (the thread's summaries, the rows') -> rules


def toolkit(variant: Variant) -> tuple[Access, Tracks, Team]:
    steps = OPERATIONS[variant.operation].steps(primitives.MATHS[variant.real])
    tracks = Tracks(
        (steps.empty,) * variant.tracks,
        primitives.unrolled([steps.summarise] * variant.tracks),
        primitives.zipped(steps.merge),
        primitives.zipped(steps.finish),
    )
    return access(variant, steps), tracks, team(variant, steps)
