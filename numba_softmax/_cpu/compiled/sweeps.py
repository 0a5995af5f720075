"""An operation that searches. Each row is whole in one tile, and a sweep is a loop over it.

A row is cut into runs, and the maximum of each is noted first. A sweep skips the runs that lie
outside its window, which for a peaked row is nearly all of them.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._operations.interface import Function, OptionValues, Real, RowOp, RowStats
from ..._operations.search import Numbers, Window
from ..._plan.table import CPU_SWEEP_RUN
from ..._support.dtypes import DTYPES
from ..workspace import RUN_MAXIMA, Steps
from .intrinsics import add_terms, max_in_any_order, max_of_terms
from .jit import jit
from .views import Tile, element_reader, row_options_reader, view_reader, view_writer


class RowData(NamedTuple):
    tile: Tile
    r: int


def row_searcher(unit: Steps, op: RowOp) -> Function:
    """Return `search_row(tile, r) -> row stats`."""
    assert op.search is not None
    search = op.search(LoopSweeper(unit))
    read_element = element_reader(unit)
    read_options = row_options_reader(unit)
    write_run_max = view_writer(unit, RUN_MAXIMA)
    neg_inf = DTYPES[unit.acc_dtype].type(-np.inf)

    def search_row(tile: Tile, r: int) -> RowStats:
        for first in range(0, tile.elements, CPU_SWEEP_RUN):
            run_max = neg_inf
            for i in range(first, min(first + CPU_SWEEP_RUN, tile.elements)):
                run_max = max_in_any_order(run_max, read_element(tile, r, i)[0], neg_inf)
            write_run_max(tile, r, first // CPU_SWEEP_RUN, run_max)
        return search(RowData(tile, r), read_options(tile, r, 0))

    return jit(search_row)


def picks_writer(unit: Steps, op: RowOp) -> Function:
    """Return the function that turns the picked logits, in the result's view, into results."""
    result = op.row_outputs["out"]
    read = view_reader(unit, "out")
    write = view_writer(unit, "out")

    def write_picks(tile: Tile, r: int, stats: RowStats, target: None, row: OptionValues) -> None:
        for place in range(int(row.k)):
            write(tile, r, place, result(stats, (read(tile, r, place),), row))

    return jit(write_picks)


class LoopSweeper(NamedTuple):
    """The CPU's `Sweeper`."""

    unit: Steps

    def sums(self, identity: Numbers, terms: Function) -> Function:
        return _sweep(self.unit, identity, terms, add_terms)

    def maxima(self, identity: Numbers, terms: Function) -> Function:
        return _sweep(self.unit, identity, terms, max_of_terms)

    def picker(self) -> Function:
        write_logit = view_writer(self.unit, "out")
        write_index = view_writer(self.unit, "picked_indices")

        def pick(data: RowData, place: int, logit: Real, index: int) -> None:
            write_logit(data.tile, data.r, place, logit)
            write_index(data.tile, data.r, place, index)

        return jit(pick)


def _sweep(unit: Steps, identity: Numbers, terms: Function, merge: Function) -> Function:
    read_element = element_reader(unit)
    read_run_max = view_reader(unit, RUN_MAXIMA)
    # The runs are added up in float64, so that a long row loses no accuracy.
    wide = tuple(np.float64(each) if isinstance(each, np.floating) else each for each in identity)
    takes_maxima = merge is max_of_terms

    def sweep(data: RowData, window: Window, question: Any, row: OptionValues) -> Numbers:
        tile, r = data
        end = min(window.end, tile.elements)
        state = wide
        for run in range(window.begin // CPU_SWEEP_RUN, (end + CPU_SWEEP_RUN - 1) // CPU_SWEEP_RUN):
            if read_run_max(tile, r, run) >= window.floor:
                first = run * CPU_SWEEP_RUN
                of_run = identity
                so_far = merge(identity, state)
                for i in range(first, min(first + CPU_SWEEP_RUN, tile.elements)):
                    logit = read_element(tile, r, i)[0]
                    of_element = terms(logit, np.int32(i), question, row)
                    # Given a term that may be the constant -inf, LLVM would make the maximum
                    # conditional, and then not vectorise it. `so_far` hides the constant.
                    of_run = merge(
                        of_run, merge(so_far, of_element) if takes_maxima else of_element
                    )
                state = merge(state, of_run)
        return merge(identity, state)  # This rounds to the types of `identity`.

    return jit(sweep)
