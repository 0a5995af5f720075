"""An operation's steps, applied to a tile: the unit that is compiled for each set of options."""

from functools import cache
from typing import Any

from numba.np.unsafe.ndarray import to_fixed_tuple

from ..._operations import OPERATIONS, Function, Fusion, Hook, Reduction, Row, Steps
from ..desk import FINISH, MERGE, PEAK, PREPARE, RULE, STACK, SUMMARISE, SUMS, Stages
from .intrinsics import desk_at, get, inlined, jit, put, raise_peak
from .loops import sweep, total
from .maths import maths_for
from .windows import Tile, Windows

_NOTHING = jit(lambda *arguments: None)  # Stands in for a step that an operation lacks.


def stages_for(unit: Stages) -> Function:
    steps, windows = _steps(unit.operation, unit.fusion, unit.real), Windows(unit)
    inputs, count = unit.names[: unit.names.index("out")], len(unit.names)
    planes = unit.names[-2:] if steps.prepare else inputs
    planes = planes[: OPERATIONS[unit.operation].planes(unit.fusion)]
    element, size = windows.element(planes), len(steps.reduction.empty)

    prepare = _preparer(windows, steps.prepare, planes) if steps.prepare else _NOTHING
    summarise = _summariser(windows, steps.reduction, element)
    merge, finish = _merger(windows, steps.reduction), _finisher(windows, steps)
    write = _writer(windows, steps, element) if steps.result else _NOTHING

    def stages(address: int, which: int) -> None:
        desk = desk_at(address)
        places, pitches = to_fixed_tuple(desk.window, count), to_fixed_tuple(desk.pitch, count)
        tile = Tile(
            places, pitches, address + desk.lines, desk.tracks, desk.elements, desk.begin, address
        )
        if which == PREPARE:
            prepare(tile, (), ())
        elif which == SUMMARISE:
            summarise(tile, STACK + desk.level * size)
        elif which == MERGE:
            merge(tile, STACK + desk.level * size)
        elif which == FINISH:
            finish(tile)
        else:
            write(tile)

    return stages


@cache
def _steps(name: str, fusion: Fusion, real: str) -> Steps:
    return OPERATIONS[name].steps(maths_for(real), fusion)


def _preparer(windows: Windows, hook: Hook, planes: tuple[str, ...]) -> Function:
    read, read_entry, prepare = windows.reader("input 0"), windows.entry(hook.fields), hook.function
    write_logit, write_weight = windows.writer(planes[0]), windows.writer(planes[-1])
    weighted = len(planes) > 1

    def step(state: Any, facts: Any, tile: Tile, t: int, i: int, row: Row) -> Any:
        logit, weight = prepare(read(tile, t, i), True, read_entry(tile, t, i), row)
        write_logit(tile, t, i, logit)
        if weighted:
            write_weight(tile, t, i, weight)
        return state

    return sweep(windows, inlined(step))


def _summariser(windows: Windows, reduction: Reduction, element: Function) -> Function:
    (nothing, add, close), floor, has_peak = reduction.tally, reduction.empty[0], reduction.has_peak
    zeros = (-type(floor)(0),) * len(nothing)  # Adding to -0.0 is no work at all.

    def rise(peak: Any, facts: Any, tile: Tile, t: int, i: int, row: Row) -> Any:
        return (raise_peak(peak[0], element(tile, t, i)[0], floor),)

    def terms(peak: Any, tile: Tile, t: int, i: int, row: Row) -> Any:
        return add(zeros, element(tile, t, i), peak[0], row)

    find_peaks = sweep(windows, inlined(rise), changed=PEAK)
    add_up = total(windows, inlined(terms), zeros)

    def summarise(tile: Tile, line: int) -> None:
        for t in range(tile.tracks):
            put((floor, *nothing), tile.lines, PEAK, t)
        if has_peak:
            find_peaks(tile, (), (floor,))
        add_up(tile, (floor,), nothing)
        for t in range(tile.tracks):
            (peak,), sums = get((floor,), tile.lines, PEAK, t), get(nothing, tile.lines, SUMS, t)
            put(close(peak, sums), tile.lines, line, t)

    return inlined(summarise)


def _merger(windows: Windows, reduction: Reduction) -> Function:
    empty, merge, read_row = reduction.empty, reduction.merge, windows.row()
    size = len(empty)

    def merge_with_next(tile: Tile, line: int) -> None:
        for t in range(tile.tracks):
            a, b = get(empty, tile.lines, line, t), get(empty, tile.lines, line + size, t)
            put(merge(a, b, read_row(tile, t, 0)), tile.lines, line, t)

    return inlined(merge_with_next)


def _finisher(windows: Windows, steps: Steps) -> Function:
    """The stage turns the summaries at the foot of the stack into rules and reports."""
    unit, empty, finish, read_row = windows.unit, steps.reduction.empty, steps.finish, windows.row()
    pick, report = _picker(windows, steps.pick) if steps.pick else _NOTHING, _NOTHING
    for name in OPERATIONS[unit.operation].reported(unit.fusion):
        report = _reporter(report, windows.writer(name, for_row=True), steps.reports[name])

    def finish_rows(tile: Tile) -> None:
        for t in range(tile.tracks):
            summary, row = get(empty, tile.lines, STACK, t), read_row(tile, t, 0)
            rule = finish(summary, summary, row)
            put(rule, tile.lines, RULE, t)
            report(tile, t, rule, pick(tile, t, row), row)

    return inlined(finish_rows)


def _picker(windows: Windows, hook: Hook) -> Function:
    """The walk has made a tile of the elements at the targets."""
    read, read_entry, prepare = windows.reader("input 0"), windows.entry(hook.fields), hook.function
    return inlined(
        lambda tile, t, row: prepare(read(tile, t, 0), True, read_entry(tile, t, 0), row)
    )


def _reporter(earlier: Function, write: Function, value: Function) -> Function:
    def report(tile: Tile, t: int, rule: Any, picked: Any, row: Row) -> None:
        earlier(tile, t, rule, picked, row)
        write(tile, t, 0, value(rule, picked, row))

    return inlined(report)


def _writer(windows: Windows, steps: Steps, element: Function) -> Function:
    assert steps.result is not None
    result, read_entry = steps.result.function, windows.entry(steps.result.fields)
    write, read_row = windows.writer("out"), windows.row()
    empty, finish = steps.reduction.empty, steps.finish

    def step(state: Any, rule: Any, tile: Tile, t: int, i: int, row: Row) -> Any:
        write(tile, t, i, result(element(tile, t, i), rule, read_entry(tile, t, i), row))
        return state

    write_all = sweep(windows, inlined(step), given=RULE)
    return inlined(lambda tile: write_all(tile, finish(empty, empty, read_row(tile, 0, 0)), ()))
