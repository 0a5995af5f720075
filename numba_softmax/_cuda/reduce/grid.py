"""The blocks of a grid post their summaries in global memory; after a sync, each reads them all."""

from typing import Any

from ..._operations import Function, Steps
from ..._plan.variant import Problem, Variant
from ..share import region
from ..target import cuda, device, primitives
from .board import Summaries, board_in

divide, sync_grid = primitives.divide, primitives.sync_grid


def across_grid(variant: Variant, steps: Steps, in_block: Function) -> Function:
    """Return `f(problem, summaries)`. Where there are two launches, the gap is the sync."""
    (_, post, _, gather), across, line_bytes = (
        board_in("global", variant, steps),
        variant.across,
        variant.line_bytes,
    )
    posts, gathers = variant.phase != "second", variant.phase != "first"

    @device
    def in_grid(problem: Problem, summaries: Summaries) -> Any:
        rank, ranks = divide(cuda.threadIdx.x, across)[0], divide(cuda.blockDim.x, across)[0]
        board = problem.scratch + cuda.blockIdx.x * problem.parts * line_bytes
        if posts:
            post(in_block(summaries, region(problem, 0)), board, cuda.blockIdx.y, rank == 0)
        if posts and gathers:
            sync_grid()
        if gathers:
            return in_block(gather(board, rank, ranks, problem.parts), region(problem, 1))
        return summaries

    return in_grid
