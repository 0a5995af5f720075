"""Blocks and clusters on many columns: one thread merges each place of the board, for everyone.

A warp has few lanes along such a column. Merging the board in every warp, for every track, would
cost more than the softmax itself; this costs a second barrier instead.
"""

from typing import Any

from ..._operations import Function, Steps
from ..._plan.variant import WARP, Problem, Variant
from ..._types import SIZES
from ..share import region
from ..target import cuda, device, memory, primitives
from .board import Summaries, board_in

divide, narrow, barrier = primitives.divide, primitives.narrow, memory.shared_base
await_mail, await_open_mailboxes = primitives.await_mail, primitives.await_open_mailboxes
keep_rolled = primitives.keep_rolled


def across_block(variant: Variant, steps: Steps, in_warp: Function) -> Function:
    """Return `f(summaries, board)`."""
    post_warps, fold = _post_warps(variant, steps, in_warp), _folder(variant, steps)
    fetch = board_in("shared", variant, steps).fetch

    @device
    def in_block(summaries: Summaries, board: int) -> Any:
        post_warps(summaries, board)
        fold(board, divide(cuda.blockDim.x, WARP)[0], board, 0)
        cuda.syncthreads()
        return fetch(board, 0, 1)

    return in_block


def across_cluster(variant: Variant, steps: Steps, in_warp: Function) -> Function:
    """Return `f(problem, summaries)`. Each block mails its summaries to all, itself included."""
    post_warps, fold = _post_warps(variant, steps, in_warp), _folder(variant, steps)
    fetch, line_bytes = board_in("shared", variant, steps).fetch, variant.line_bytes

    @device
    def in_cluster(problem: Problem, summaries: Summaries) -> Any:
        board, mailbox = region(problem, 0), region(problem, 1)
        post_warps(summaries, board)
        await_open_mailboxes()
        fold(
            board,
            divide(cuda.blockDim.x, WARP)[0],
            mailbox + cuda.blockIdx.y * line_bytes,
            problem.parts,
        )
        await_mail(barrier())
        fold(mailbox, problem.parts, board, 0)
        cuda.syncthreads()
        return fetch(board, 0, 1)

    return in_cluster


def _post_warps(variant: Variant, steps: Steps, in_warp: Function) -> Function:
    post, across = board_in("shared", variant, steps).post, variant.across

    @device
    def post_warps(summaries: Summaries, board: int) -> None:
        warp, seat = divide(cuda.threadIdx.x, WARP)
        post(in_warp(summaries), board, warp, seat < across)
        cuda.syncthreads()

    return post_warps


def _folder(variant: Variant, steps: Steps) -> Function:
    real, line_bytes, merge = variant.real, variant.line_bytes, steps.merge
    pair_bytes, clustered, mail = (
        2 * SIZES[real],
        variant.scope == "cluster",
        primitives.mailer(real),
    )
    read, write = (
        memory.reader("shared", real, 2, real, 0.0),
        memory.writer("shared", real, 2, real, variant.capability),
    )

    @device
    def fold(board: int, lines: int, to: int, recipients: int) -> None:
        """Merge a board into the line at `to`: in this block, or in each of `recipients` blocks."""
        place = cuda.threadIdx.x * pair_bytes
        while narrow(place) < line_bytes:
            keep_rolled()
            summary = read(board + place, True)
            for line in range(1, narrow(lines)):
                keep_rolled()
                summary = merge(summary, read(board + line * line_bytes + place, True))
            write(to + place, recipients == 0, summary)
            if clustered:
                for part in range(narrow(recipients)):
                    keep_rolled()
                    mail(part, to + place, barrier(), summary)
            place += cuda.blockDim.x * pair_bytes

    return fold
