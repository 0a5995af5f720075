"""A board is a table of summaries in memory, where warps or blocks meet.

It has a line for each of them, and on each line a place for every track of every column.
"""

from typing import Any, NamedTuple

from ..._operations import Function, Reduction, Row, Summary
from ..._plan.variant import WARP, Variant
from ..target import cuda, device, memory, primitives

Summaries = tuple[Summary, ...]
Rows = tuple[Row, ...]
divide, keep_rolled, unrolled = primitives.divide, primitives.keep_rolled, primitives.unrolled


class Board(NamedTuple):
    """Functions of a board's address, on the calling thread's own column."""

    place: Function  # (board, line, track) -> address
    post: Function  # (summaries, board, line, wanted)
    fetch: Function  # (board, line, lines) -> that line's summaries; empty ones past the last
    gather: Function  # (board, first, step, lines, rows) -> every step-th line's summaries, merged


def board_in(space: str, variant: Variant, reduction: Reduction) -> Board:
    across, tracks, real = variant.across, variant.tracks, variant.real
    summary_bytes, empty, merge = variant.summary_bytes, reduction.empty, reduction.merge
    read = memory.reader(space, real, len(empty), real, 0.0)
    write = memory.writer(space, real, len(empty), real, variant.capability)
    may_loop = space == "global" or variant.lanes < WARP  # Else there is a lane for every line.

    @device
    def place(board: int, line: int, track: int) -> Any:
        column = divide(cuda.threadIdx.x, across)[1]
        return board + ((line * tracks + track) * across + column) * summary_bytes

    @device
    def post_track(track: int, summaries: Summaries, board: int, line: int, wanted: bool) -> None:
        write(place(board, line, track), wanted, summaries[track])

    @device
    def fetch_track(track: int, board: int, line: int, lines: int) -> Any:
        summary = read(place(board, line, track), line < lines)
        return summary if line < lines else empty

    fetch, merge_tracks = unrolled([fetch_track] * tracks), primitives.zipped(merge)

    @device
    def gather(board: int, first: int, step: int, lines: int, rows: Rows) -> Any:
        summaries, done = fetch(board, first, lines), step
        while may_loop and done < lines:
            keep_rolled()
            summaries = merge_tracks(summaries, fetch(board, first + done, lines), rows)
            done += step
        return summaries

    return Board(place, unrolled([post_track] * tracks), fetch, gather)
