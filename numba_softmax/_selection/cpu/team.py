"""The CPU's `Team`: one thread, with its row whole in a tile and its arrays in its workspace."""

from typing import Any

import numpy as np

from ..._cpu.compiled.intrinsics import add_terms, loader, max_in_any_order, stack_memory, storer
from ..._cpu.compiled.jit import jit
from ..._cpu.compiled.views import Tile, element_reader, row_options_reader, view_writer
from ..._cpu.units import TileMaths
from ..._operations.interface import Function, Math, OptionValues, Real, RowOp, Summation
from ..maths.team import ROOM_TO_PICK, RUN, Arrays, Numbers, RowData, Team, bins_for, run_length_for
from .scratch import scratch_for
from .short_rows import shortcuts

_load_int32, _store_int32 = loader("int32"), storer("int32")
_run_length_for, _bins_for = jit(run_length_for), jit(bins_for)
_same = jit(lambda value: value)


def row_selector(unit: TileMaths, op: RowOp, math: Math) -> Function:
    """Return `select_row(tile, r) -> row stats`."""
    assert op.selection is not None
    select = op.selection(_team(unit, op, math))
    read_options = row_options_reader(unit)
    arrays_offset = scratch_for(unit.acc_dtype).arrays

    def select_row(tile: Tile, r: int) -> Any:
        length = tile.elements
        run_length = _run_length_for(length)
        runs = (length + run_length - 1) // run_length
        arrays = tile.scratch + arrays_offset
        data = RowData((tile, r), length, run_length, runs, _bins_for(length), arrays)
        return select(data, read_options(tile, r, 0))

    return jit(select_row)


def _team(unit: TileMaths, op: RowOp, math: Math) -> Team:
    read_element = element_reader(unit)
    zero, nan = math.real(0), math.real(np.nan)

    @jit
    def logit_at(data: RowData, index: int, is_on: bool) -> Real:
        tile, r = data.place
        return read_element(tile, r, index)[0] if is_on else nan

    def run_folder(step: Function) -> Function:
        def fold(
            data: RowData, run: int, is_on: bool, state: Any, given: Any, row: OptionValues
        ) -> Any:
            begin, end = _bounds(data, run)
            for i in range(begin, end):
                state = step(state, logit_at(data, i, True), np.int32(i), given, row)
            return state

        return jit(fold)

    def run_summer(identity: Numbers, terms: Function) -> Function:
        # Pieces are added up in float64, so that a long run loses no accuracy.
        wide = tuple(
            np.float64(each) if isinstance(each, np.floating) else each for each in identity
        )

        def add_up(
            data: RowData, run: int, is_on: bool, state: Any, given: Any, row: OptionValues
        ) -> Numbers:
            begin, end = _bounds(data, run)
            total = add_terms(wide, state)
            while begin < end:
                of_piece = identity
                for i in range(begin, min(begin + RUN, end)):
                    of_element = terms(logit_at(data, i, True), np.int32(i), given, row)
                    of_piece = add_terms(of_piece, of_element)
                total = add_terms(total, of_piece)
                begin += RUN
            return add_terms(identity, total)

        return jit(add_up)

    def run_counter(bin_of: Function) -> Function:
        allocate = stack_memory(4 * RUN)

        def count(
            data: RowData, run: int, is_on: bool, bins: int, given: Any, row: OptionValues
        ) -> int:
            begin, end = _bounds(data, run)
            piece = allocate()
            while begin < end:  # Finding the bins vectorises, and the counting has no branch.
                size = min(RUN, end - begin)
                for i in range(size):
                    _store_int32(piece, i, bin_of(logit_at(data, begin + i, True), given))
                found = 0
                for i in range(size):
                    number = _load_int32(piece, i)
                    _store_int32(piece, found, number)
                    found += number >= 0
                for i in range(found):
                    _add(bins + 4 * _load_int32(piece, i), 1)
                begin += RUN
            return bins

        return jit(count)

    def lane_summer(term: Function) -> Function:
        def add_up(first: int, end: int, data: RowData, own: Any) -> Real:
            total = (zero,)
            for j in range(first, end):
                total = add_terms(total, (term(j, data, own),))
            return total[0]

        return jit(add_up)

    def summarise(arrays: Arrays) -> Function:
        summation = op.reduction.thread_reduce
        assert isinstance(summation, Summation)
        start, accumulate, to_state = summation.start, summation.accumulate, summation.to_state
        zeros = (zero,) * len(start)
        add_up = run_summer(
            zeros, jit(lambda logit, i, top, row: accumulate(zeros, (logit,), top, row))
        )
        put_max, put_others = arrays.run_max.put, arrays.run_others.put
        neg_inf = math.real(-np.inf)

        def reduce_runs(data: RowData, row: OptionValues) -> None:
            for run in range(data.runs):
                begin, end = _bounds(data, run)
                run_max = neg_inf
                for i in range(begin, end):
                    run_max = max_in_any_order(run_max, logit_at(data, i, True), neg_inf)
                put_max(data, run, run_max)
                put_others(
                    data, run, to_state(run_max, add_up(data, run, True, start, run_max, row))[1]
                )

        return jit(reduce_runs)

    def picker() -> Function:
        write_value, write_index = view_writer(unit, "out"), view_writer(unit, "picked_indices")

        def pick(data: RowData, place: int, value: Real, index: int) -> None:
            tile, r = data.place
            write_value(tile, r, place, value)
            write_index(tile, r, place, index)

        return jit(pick)

    return Team(
        math=math,
        wide=np.float64,
        thread=jit(lambda: np.int64(0)),
        threads=jit(lambda: 1),
        sync=jit(lambda: None),
        count=jit(lambda is_true: np.int64(is_true)),
        as_int32=jit(lambda number: np.int64(number)),
        loader=loader,
        storer=storer,
        add=_add,
        all_reducer=lambda identity, merge: _same,
        scan=jit(lambda own: (0.0, own)),
        lanes=1,
        runs_at_once=1,
        chunk=ROOM_TO_PICK,
        sum_over_lanes=_same,
        lane_summer=lane_summer,
        run_summer=run_summer,
        run_folder=run_folder,
        run_counter=run_counter,
        logit_at=logit_at,
        summarise=summarise,
        picker=picker,
        shortcuts=shortcuts,
    )


@jit
def _bounds(data: RowData, run: int) -> tuple[int, int]:
    return run * data.run_length, min((run + 1) * data.run_length, data.length)


@jit
def _add(address: int, number: int) -> int:
    old = _load_int32(address, 0)
    _store_int32(address, 0, old + number)
    return old
