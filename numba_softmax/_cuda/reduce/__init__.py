"""Merging the summaries of a team's threads: lanes, then warps, then blocks.

Each level takes one summary for each track and gives the merged ones to *every* thread. All merge
in a fixed order, so a result never depends on timing.
"""

from typing import NamedTuple

from ..._operations import Function, Reduction
from ..._plan.variant import Problem, Variant
from ..share import region
from ..target import cuda, device, memory, primitives
from . import narrow, wide
from .grid import across_grid
from .warp import across_warp

WIDE = 4  # Threads side by side from which a team counts as wide.


class Team(NamedTuple):
    enter: Function  # (problem): the first thing that a kernel does
    meet: Function  # (problem, the thread's summaries, rows) -> the whole rows'


def team(variant: Variant, reduction: Reduction) -> Team:
    follow, open_mailbox = primitives.follow_previous_kernel, primitives.open_mailbox
    clustered, overlaps = variant.scope == "cluster", variant.capability >= (9, 0)
    barrier, line_bytes = memory.shared_base, variant.line_bytes

    @device
    def enter(problem: Problem) -> None:
        if clustered:
            open_mailbox(barrier(), problem.parts * line_bytes, cuda.threadIdx.x == 0)
        if overlaps:
            follow()

    in_warp, shape = across_warp(variant, reduction), wide if variant.across >= WIDE else narrow
    if variant.scope == "warp":
        return Team(enter, device(lambda problem, own, rows: in_warp(own, rows)))
    if variant.scope == "cluster":
        return Team(enter, shape.across_cluster(variant, reduction, in_warp))
    in_block = shape.across_block(variant, reduction, in_warp)
    if variant.scope == "grid":
        return Team(enter, across_grid(variant, reduction, in_block))
    return Team(enter, device(lambda problem, own, rows: in_block(own, rows, region(problem, 0))))
