"""Blocks and clusters on a single row or a few columns: every warp merges the board for itself.

A warp has about as many lanes along the row as the board has lines, so that takes one butterfly.
"""

from typing import Any

from ..._operations import Function, Reduction
from ..._plan.variant import WARP, Problem, Variant
from ..share import region
from ..target import cuda, device, memory, primitives
from .board import Rows, Summaries, board_in

divide, barrier = primitives.divide, memory.shared_base
await_mail, await_open_mailboxes = primitives.await_mail, primitives.await_open_mailboxes


def across_block(variant: Variant, reduction: Reduction, in_warp: Function) -> Function:
    """Return `f(summaries, rows, board)`."""
    _, post, _, gather = board_in("shared", variant, reduction)
    lanes, across = variant.lanes, variant.across

    @device
    def in_block(summaries: Summaries, rows: Rows, board: int) -> Any:
        warp, lane = divide(divide(cuda.threadIdx.x, across)[0], lanes)
        post(in_warp(summaries, rows), board, warp, lane == 0)
        cuda.syncthreads()
        return in_warp(gather(board, lane, lanes, divide(cuda.blockDim.x, WARP)[0], rows), rows)

    return in_block


def across_cluster(variant: Variant, reduction: Reduction, in_warp: Function) -> Function:
    """Return `f(problem, summaries, rows)`. Each block mails its summaries to all, itself too."""
    place, _, _, gather = board_in("shared", variant, reduction)
    lanes, across = variant.lanes, variant.across
    in_block = across_block(variant, reduction, in_warp)
    mail = primitives.mailer(variant.real, variant.summary_size)

    @device
    def send_track(track: int, summaries: Summaries, mailbox: int, part: int) -> None:
        mail(part, place(mailbox, cuda.blockIdx.y, track), barrier(), summaries[track])

    send = primitives.unrolled([send_track] * variant.tracks)

    @device
    def in_cluster(problem: Problem, summaries: Summaries, rows: Rows) -> Any:
        rank, mailbox = divide(cuda.threadIdx.x, across)[0], region(problem, 1)
        summaries = in_block(summaries, rows, region(problem, 0))
        await_open_mailboxes()
        if rank < problem.parts:
            send(summaries, mailbox, rank)
        await_mail(barrier())
        return in_warp(gather(mailbox, divide(rank, lanes)[1], lanes, problem.parts, rows), rows)

    return in_cluster
