"""The blocks of a grid post their summaries in global memory; after a sync, each reads them all."""

from typing import Any

from ..._operations import Function, Reduction
from ..._plan.variant import Problem, Variant
from ..share import region
from ..target import cuda, device, primitives
from .board import Rows, Summaries, board_in

divide, sync_grid = primitives.divide, primitives.sync_grid


def across_grid(variant: Variant, reduction: Reduction, in_block: Function) -> Function:
    """Return `f(problem, summaries, rows)`. Where there are two launches, the gap is the sync."""
    _, post, _, gather = board_in("global", variant, reduction)
    across, line_bytes = variant.across, variant.line_bytes
    posts, gathers = variant.phase != "second", variant.phase != "first"

    @device
    def in_grid(problem: Problem, summaries: Summaries, rows: Rows) -> Any:
        rank, ranks = divide(cuda.threadIdx.x, across)[0], divide(cuda.blockDim.x, across)[0]
        board = problem.scratch + cuda.blockIdx.x * problem.parts * line_bytes
        if posts:
            post(in_block(summaries, rows, region(problem, 0)), board, cuda.blockIdx.y, rank == 0)
        if posts and gathers:
            sync_grid()
        if gathers:
            summaries = gather(board, rank, ranks, problem.parts, rows)
            return in_block(summaries, rows, region(problem, 1))
        return summaries

    return in_grid
