"""Taking teams of rows through the stages, a tile at a time, whatever the operation and types."""

from functools import partial
from typing import Any

from ..desk import (
    ENTRY,
    FINISH,
    FIRST,
    LAST,
    LINE,
    MERGE,
    MIDDLE,
    MOST_OPERANDS,
    PREPARE,
    REPORT,
    RESULT,
    ROW,
    STACK,
    SUMMARISE,
    WHOLE,
    WRITE,
)
from .intrinsics import call, desk_at, jit, loader

Desk = int  # Its address.
_integer, _double = loader("int64"), loader("float64")
step = partial(jit, forceinline=False)  # Called from several places, and for a whole tile.


def walk(at: Desk, board: int, phase: int, first: int, last: int) -> None:
    """Do some tasks. Each is a team or one part of it. Parts' summaries meet on the `board`."""
    desk = desk_at(at)
    for task in range(first, last):
        part, team = divmod(task, desk.teams)
        enter(at, team)
        tiles = range(part * desk.span, min((part + 1) * desk.span, desk.tiles))
        in_hand = False  # Whether the last tile is in the windows.

        if phase == MIDDLE:
            for n in range(desk.parts):
                copy_post(at, board, team + n * desk.teams, True)
                push(at, n, desk.parts)
        elif phase == LAST:
            copy_post(at, board, team, True)
        elif desk.summarises:
            for n, tile in enumerate(tiles):
                load(at, tile)
                stage(at, SUMMARISE)
                push(at, n, len(tiles))
            in_hand = True
        desk.level = 0

        if phase in (FIRST, MIDDLE):
            copy_post(at, board, task, False)
        if phase != FIRST:
            finish(at, part == 0 and phase != LAST)
        if phase in (WHOLE, LAST) and desk.writes:
            for tile in tiles:
                if not (in_hand and len(tiles) == 1):
                    load(at, tile)
                stage(at, WRITE)
                move(at, RESULT)


@step
def enter(at: Desk, team: int) -> None:
    """Find a team in every operand, and bring its rows' options."""
    desk = desk_at(at)
    for k in range(desk.operands):
        desk.origin[k] = at + 8 * k if desk.is_scalar[k] else desk.given[k]
    desk.tracks = locate(desk.kept, team, desk.origin, desk.operands)[1]
    for k in range(desk.operands):
        desk.place[k] = desk.origin[k]
    move(at, ROW)


@step
def load(at: Desk, tile: int) -> None:
    """Put one of the team's tiles in the windows, as logits."""
    desk = desk_at(at)
    for k in range(desk.operands):
        desk.place[k] = desk.origin[k]
    desk.begin, desk.elements = locate(desk.reduced, tile, desk.place, desk.operands)
    move(at, ENTRY)
    stage(at, PREPARE)


@step
def push(at: Desk, n: int, count: int) -> None:
    """Keep summary `n` of `count`, which is at the top of the stack.

    Summaries merge in pairs, as the digits of a binary counter carry, so rounding errors grow only
    with the logarithm of a row's length. After the last, the one at the foot is of them all.
    """
    desk, is_last = desk_at(at), n == count - 1
    while desk.level and (n & 1 or is_last):
        desk.level -= 1
        stage(at, MERGE)
        n >>= 1
    desk.level += 1


@step
def finish(at: Desk, reports: bool) -> None:
    desk = desk_at(at)
    for k in range(desk.operands):
        if desk.targets and desk.role[k] == ENTRY:
            pick(at, k)
    stage(at, FINISH)
    if reports:
        move(at, REPORT)


@step
def pick(at: Desk, k: int) -> None:
    """Fill an operand's window with the element at each row's target."""
    desk = desk_at(at)
    desk.window[k] = window = at + desk.buffer[k]
    desk.pitch[k] = desk.size[k]
    for t in range(desk.tracks):
        target = _double(desk.window[desk.targets], t)
        if 0 <= target < desk.length:
            source = (
                desk.origin[k] + t * desk.track_stride[k] + int(target) * desk.element_stride[k]
            )
            call(desk.mover[k], (source, 0, 0, window + t * desk.size[k], 0, 0, 1, 1))


@step
def move(at: Desk, role: int) -> None:
    """Copy the operands that have a role into their windows, or results out of theirs.

    What the stages are about to write, from rows or from a tile, gets its window meanwhile.
    """
    desk, of_rows = desk_at(at), role in (ROW, REPORT)
    for k in range(desk.operands):
        if (desk.role[k] in (ROW, REPORT)) != of_rows:
            continue
        outer, pitch = 1 if of_rows else desk.elements, desk.element_stride[k]
        inner, stride = desk.tracks, desk.track_stride[k]
        if desk.along and not of_rows:
            outer, pitch, inner, stride = inner, stride, outer, pitch
        operand = desk.place[k], pitch, stride
        buffer = at + desk.buffer[k], inner * desk.size[k], desk.size[k]
        desk.window[k], desk.pitch[k], _ = operand if desk.direct[k] else buffer
        if desk.role[k] == role and not desk.direct[k]:
            source, target = (operand, buffer) if role in (ROW, ENTRY) else (buffer, operand)
            call(desk.mover[k], (*source, *target, outer, inner))


@step
def copy_post(at: Desk, board: int, post: int, to_stack: bool) -> None:
    """Copy a team's summaries between a post on the board and the top of the stack."""
    desk = desk_at(at)
    size, line = desk.itemsize, STACK + desk.level * desk.summary
    stacked = at + desk.lines + line * LINE * size, LINE * size, size
    posted = board + post * desk.summary * desk.most_tracks * size, desk.most_tracks * size, size
    source, target = (posted, stacked) if to_stack else (stacked, posted)
    call(desk.copy, (*source, *target, desk.summary, desk.tracks))


@step
def locate(nest: int, index: int, addresses: Any, operands: int) -> tuple[int, int]:
    """Move `addresses` to a piece of a nest. Return where its run begins, and how long that is."""
    rank, chosen = _integer(nest, 0), _integer(nest, 1)
    run, size = _integer(nest, 2), _integer(nest, 3)
    width, begin = 1 + MOST_OPERANDS, 0
    for d in range(rank):
        line = nest + 8 * width * (1 + d)
        index, position = divmod(index, _integer(line, 0))
        if d == chosen:
            begin = position = position * run
        for k in range(operands):
            addresses[k] += position * _integer(line, 1 + k)
    return begin, min(run, size - begin)


@jit
def stage(at: Desk, which: int) -> None:
    call(desk_at(at).stages, (at, which))
