"""The CPU's `Team`: one thread, with its whole row in a tile and its arrays in its workspace.

`../maths/team.py` says what each method does. With one thread, a barrier does nothing and a
reduction returns what it is given. The loops over a run are written so that LLVM vectorises them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._cpu.compiled.intrinsics import add_terms, loader, max_in_any_order, stack_memory, storer
from ..._cpu.compiled.jit import jit
from ..._cpu.compiled.views import Tile, element_reader, row_options_reader, view_writer
from ..._cpu.units import TileMaths
from ..._operations.interface import Math, OptionValues, Real, RowOp, Summation
from ..maths.arrays import (
    INT32_BYTES,
    MAX_PICK_CANDIDATES,
    RUN,
    Arrays,
    RowData,
    bins_for,
    run_length_for,
)
from ..maths.team import Carried, Context, Numbers, RowSummary, RunVisitor, Selector, Team, int32
from . import short_rows
from .scratch import scratch_for

_load_int32, _store_int32 = loader("int32"), storer("int32")
_run_length_for, _bins_for = jit(run_length_for), jit(bins_for)
_unchanged = jit(lambda value: value)


def row_selector(unit: TileMaths, op: RowOp, math: Math) -> Callable[[Tile, int], Any]:
    """Return `select_row(tile, r)`, which gives the row stats of the tile's row `r`."""
    assert op.selection is not None
    team: Team = ThreadTeam(unit, op, math)
    select = op.selection(team)
    read_options = row_options_reader(unit)
    arrays_offset = scratch_for(unit.acc_dtype).arrays

    def select_row(tile: Tile, r: int) -> Any:
        length = tile.elements
        run_length = _run_length_for(length)
        runs = (length + run_length - 1) // run_length
        memory = tile.scratch + arrays_offset
        data = RowData(
            source=(tile, r),
            length=length,
            run_length=run_length,
            runs=runs,
            bins=_bins_for(length),
            memory=memory,
        )
        return select(data, read_options(tile, r, 0))

    return jit(select_row)


class ThreadTeam:
    """A row's `source` is the pair `(tile, r)`.

    A single lane always has a run to visit, so the visitors ignore `is_active`.
    """

    lanes = 1
    items_per_warp = 1
    sublist_length = MAX_PICK_CANDIDATES  # The sort has one sublist, since comparing vectorises.

    def __init__(self, unit: TileMaths, op: RowOp, math: Math) -> None:
        self._unit = unit
        self._reduction = op.reduction
        self.math = math
        self.wide: Callable[[float], Real] = np.float64
        self.as_int32 = jit(lambda number: np.int64(number))  # The CPU has no use for the promise.

        self.thread_index = jit(lambda: np.int64(0))
        self.thread_count = jit(lambda: 1)
        self.sync = jit(lambda: None)
        self.count_true = jit(lambda condition: np.int64(condition))
        self.scan = jit(lambda value: (0.0, value))
        self.sum_over_lanes = _unchanged
        self.atomic_add = _add
        self.logit_at = _logit_reader(unit, math)

    # ---- Threads

    def all_reducer(
        self, identity: Numbers, merge: Callable[[Numbers, Numbers], Numbers]
    ) -> Callable[[Numbers], Numbers]:
        return _unchanged

    # ---- Lanes

    def range_summer(
        self, term: Callable[[int, RowData, Context], Real]
    ) -> Callable[[int, int, RowData, Context], Real]:
        zero = self.math.real(0)

        def add_up(first: int, end: int, data: RowData, context: Context) -> Real:
            total = (zero,)
            for j in range(first, end):
                total = add_terms(total, (term(j, data, context),))
            return total[0]

        return jit(add_up)

    # ---- Memory

    def loader(self, dtype: str) -> Callable[[int, int], Any]:
        return loader(dtype)

    def storer(self, dtype: str) -> Callable[[int, int, Any], None]:
        return storer(dtype)

    # ---- RowAccess

    def run_summariser(self, arrays: Arrays) -> Callable[[RowData, OptionValues], None]:
        summation = self._reduction.thread_reduce
        assert isinstance(summation, Summation)
        start, accumulate, to_state = summation.start, summation.accumulate, summation.to_state
        zeros = (self.math.real(0),) * len(start)
        sum_run = self.run_summer(
            zeros, jit(lambda logit, index, run_max, row: accumulate(zeros, (logit,), run_max, row))
        )
        logit_at = self.logit_at
        put_max, put_others = arrays.run_max.put, arrays.run_others.put
        neg_inf = self.math.real(-np.inf)

        def summarise_runs(data: RowData, row: OptionValues) -> None:
            for run in range(data.runs):
                begin, end = _bounds(data, run)
                run_max = neg_inf
                for i in range(begin, end):
                    run_max = max_in_any_order(run_max, logit_at(data, i, True), neg_inf)
                put_max(data, run, run_max)
                _, others = to_state(run_max, sum_run(data, run, True, start, run_max, row))
                put_others(data, run, others)

        return jit(summarise_runs)

    def run_walker(
        self, step: Callable[[Carried, Real, int, Context, OptionValues], Carried]
    ) -> RunVisitor[Carried, Context]:
        logit_at = self.logit_at

        def visit(
            data: RowData,
            run: int,
            is_active: bool,
            carried: Carried,
            context: Context,
            row: OptionValues,
        ) -> Carried:
            begin, end = _bounds(data, run)
            for i in range(begin, end):
                carried = step(carried, logit_at(data, i, True), int32(i), context, row)
            return carried

        return jit(visit)

    def run_summer(
        self, zeros: Numbers, terms: Callable[[Real, int, Context, OptionValues], Numbers]
    ) -> RunVisitor[Numbers, Context]:
        logit_at = self.logit_at
        # A long run is summed `RUN` elements at a time. To lose no accuracy, the sums of those
        # pieces are added up in float64. `add_terms` gives the types of its first argument.
        wide_zeros = tuple(
            np.float64(each) if isinstance(each, np.floating) else each for each in zeros
        )

        def visit(
            data: RowData,
            run: int,
            is_active: bool,
            carried: Numbers,
            context: Context,
            row: OptionValues,
        ) -> Numbers:
            begin, end = _bounds(data, run)
            total = add_terms(wide_zeros, carried)
            while begin < end:
                of_piece = zeros
                for i in range(begin, min(begin + RUN, end)):
                    of_element = terms(logit_at(data, i, True), int32(i), context, row)
                    of_piece = add_terms(of_piece, of_element)
                total = add_terms(total, of_piece)
                begin += RUN
            return add_terms(zeros, total)

        return jit(visit)

    def run_binner(self, bin_of: Callable[[Real, Context], int]) -> RunVisitor[int, Context]:
        logit_at = self.logit_at
        allocate = stack_memory(INT32_BYTES * RUN)

        def visit(
            data: RowData,
            run: int,
            is_active: bool,
            histogram: int,
            context: Context,
            row: OptionValues,
        ) -> int:
            begin, end = _bounds(data, run)
            numbers = allocate()  # The bins of up to `RUN` elements.
            while begin < end:
                # There are three loops, so that the first vectorises and none has a branch in it.
                # They find the bins, squeeze out the elements that have none, and count the rest.
                size = min(RUN, end - begin)
                for i in range(size):
                    _store_int32(numbers, i, bin_of(logit_at(data, begin + i, True), context))
                found = 0
                for i in range(size):
                    number = _load_int32(numbers, i)
                    _store_int32(numbers, found, number)
                    found += number >= 0
                for i in range(found):
                    _add(histogram + INT32_BYTES * _load_int32(numbers, i), 1)
                begin += RUN
            return histogram

        return jit(visit)

    def pick_storer(self) -> Callable[[RowData, int, Real, int], None]:
        write_value = view_writer(self._unit, "out")
        write_index = view_writer(self._unit, "picked_indices")

        def store_pick(data: RowData, position: int, value: Real, index: int) -> None:
            tile, r = data.source
            write_value(tile, r, position, value)
            write_index(tile, r, position, index)

        return jit(store_pick)

    # ---- Shortcuts

    def short_row_ranker(self, selector: Selector) -> Callable[[RowData, int], bool]:
        return short_rows.ranker(selector)

    def short_row_thresholder(
        self, selector: Selector
    ) -> Callable[[RowData, RowSummary, OptionValues], Real]:
        return short_rows.thresholder(selector)


def _logit_reader(unit: TileMaths, math: Math) -> Callable[[RowData, int, bool], Real]:
    read_element = element_reader(unit)
    nan = math.real(np.nan)

    def logit_at(data: RowData, index: int, is_active: bool) -> Real:
        tile, r = data.source
        return read_element(tile, r, index)[0] if is_active else nan

    return jit(logit_at)


@jit
def _bounds(data: RowData, run: int) -> tuple[int, int]:
    """Return the index of a run's first element, and the index past its last."""
    return run * data.run_length, min((run + 1) * data.run_length, data.length)


@jit
def _add(address: int, number: int) -> int:
    """`atomic_add`, which need not be atomic in a team of one."""
    old = _load_int32(address, 0)
    _store_int32(address, 0, old + number)
    return old
