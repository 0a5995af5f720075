"""Blocks and clusters on many columns: one thread merges each place of the board, for everyone.

A warp has few lanes along such a column. Merging the board in every warp, for every track, would
cost more than the softmax itself; this costs a second barrier instead.
"""

from typing import Any

from ..._operations import Function, Reduction
from ..._plan.variant import WARP, Problem, Variant
from ..share import region
from ..target import cuda, device, memory, primitives
from .board import Rows, Summaries, board_in

divide, narrow, barrier = primitives.divide, primitives.narrow, memory.shared_base
await_mail, await_open_mailboxes = primitives.await_mail, primitives.await_open_mailboxes
choose, keep_rolled = primitives.choose, primitives.keep_rolled


def across_block(variant: Variant, reduction: Reduction, in_warp: Function) -> Function:
    """Return `f(summaries, rows, board)`."""
    post_warps, fold = _post_warps(variant, reduction, in_warp), _folder(variant, reduction)
    fetch = board_in("shared", variant, reduction).fetch

    @device
    def in_block(summaries: Summaries, rows: Rows, board: int) -> Any:
        post_warps(summaries, rows, board)
        fold(board, divide(cuda.blockDim.x, WARP)[0], rows, board, 0)
        cuda.syncthreads()
        return fetch(board, 0, 1)

    return in_block


def across_cluster(variant: Variant, reduction: Reduction, in_warp: Function) -> Function:
    """Return `f(problem, summaries, rows)`. Each block mails its summaries to all, itself too."""
    post_warps, fold = _post_warps(variant, reduction, in_warp), _folder(variant, reduction)
    fetch, line_bytes = board_in("shared", variant, reduction).fetch, variant.line_bytes

    @device
    def in_cluster(problem: Problem, summaries: Summaries, rows: Rows) -> Any:
        board, mailbox = region(problem, 0), region(problem, 1)
        post_warps(summaries, rows, board)
        await_open_mailboxes()
        own_line = mailbox + cuda.blockIdx.y * line_bytes
        fold(board, divide(cuda.blockDim.x, WARP)[0], rows, own_line, problem.parts)
        await_mail(barrier())
        fold(mailbox, problem.parts, rows, board, 0)
        cuda.syncthreads()
        return fetch(board, 0, 1)

    return in_cluster


def _post_warps(variant: Variant, reduction: Reduction, in_warp: Function) -> Function:
    post, across = board_in("shared", variant, reduction).post, variant.across

    @device
    def post_warps(summaries: Summaries, rows: Rows, board: int) -> None:
        warp, seat = divide(cuda.threadIdx.x, WARP)
        post(in_warp(summaries, rows), board, warp, seat < across)
        cuda.syncthreads()

    return post_warps


def _folder(variant: Variant, reduction: Reduction) -> Function:
    real, line_bytes, merge = variant.real, variant.line_bytes, reduction.merge
    size, summary_bytes = variant.summary_size, variant.summary_bytes
    track_bytes, clustered = variant.across * summary_bytes, variant.scope == "cluster"
    read, mail = memory.reader("shared", real, size, real, 0.0), primitives.mailer(real, size)
    write = memory.writer("shared", real, size, real, variant.capability)

    @device
    def fold(board: int, lines: int, rows: Rows, to: int, recipients: int) -> None:
        """Merge a board into the line at `to`: in this block, or in each of `recipients` blocks."""
        place = cuda.threadIdx.x * summary_bytes  # Always in the thread's own column.
        while narrow(place) < line_bytes:
            keep_rolled()
            summary, row = read(board + place, True), choose(rows, divide(place, track_bytes)[0])
            for line in range(1, narrow(lines)):
                keep_rolled()
                summary = merge(summary, read(board + line * line_bytes + place, True), row)
            write(to + place, recipients == 0, summary)
            if clustered:
                for part in range(narrow(recipients)):
                    keep_rolled()
                    mail(part, to + place, barrier(), summary)
            place += cuda.blockDim.x * summary_bytes

    return fold
