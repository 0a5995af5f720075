"""The GPU's `Team`: a block, in which eight lanes share a run and take its elements in turn.

`../maths/team.py` says what each method does. The lanes load one element at a time, which works for
any alignment. Most passes read only a few runs, and the one full read is in `selection.py`.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ..._cuda.arch import (
    MATH,
    assume_int32,
    cast_like,
    cuda,
    device,
    no_unroll,
    shared_add,
    shared_base,
    state_reader,
    state_writer,
    zipped,
)
from ..._cuda.reduce.block import block_reduce
from ..._cuda.reduce.buffer import SharedBuffers
from ..._cuda.reduce.warp import FULL_MASK
from ..._operations.interface import Function, OptionValues, Real, Reduction
from ..._plan.config import SHARED_HEADER, WARP, KernelConfig
from ..._support.dtypes import DTYPES
from ..maths.arrays import INT32_BYTES, RUN, Arrays, RowData
from ..maths.team import Carried, Context, Numbers, RowSummary, RunVisitor, Selector, int32
from .elements import logit_loader, pick_storer

LANES_LOG2 = 3
LANES = 1 << LANES_LOG2
WARP_LOG2 = WARP.bit_length() - 1
ELEMENTS_PER_LANE = RUN // LANES  # A lane loads all these before it uses any.
TERMS_AT_ONCE = WARP // LANES  # How far the loop of `range_summer` is unrolled.

SummariseRuns = Callable[[RowData, OptionValues], None]


class BlockTeam:
    """A row's `source` is the pair `(params, view)`.

    Args:
        run_summariser: It differs between plans, because an earlier launch may have done the work.
    """

    lanes = LANES
    items_per_warp = WARP // LANES
    sublist_length = WARP

    def __init__(
        self, config: KernelConfig, run_summariser: Callable[[KernelConfig, Arrays], SummariseRuns]
    ) -> None:
        self._config = config
        self._run_summariser = run_summariser
        self.math = MATH[config.acc_dtype]
        self.wide = DTYPES[config.acc_dtype].type
        self.as_int32 = assume_int32

        self.thread_index = device(lambda: assume_int32(cuda.threadIdx.x))
        self.thread_count = device(lambda: assume_int32(cuda.blockDim.x))
        self.sync = device(lambda: cuda.syncthreads())
        self.count_true = device(lambda condition: cuda.syncthreads_count(np.int32(condition)))
        self.scan = _block_scanner(config.acc_dtype)
        self.sum_over_lanes = _sum_over_lanes
        self.atomic_add = shared_add
        self.logit_at = _logit_reader(config)

    # ---- Threads

    def all_reducer(
        self, identity: Numbers, merge: Callable[[Numbers, Numbers], Numbers]
    ) -> Callable[[Numbers], Numbers]:
        reduction = Reduction(identity, device(lambda a, b, row: merge(a, b)), is_symmetric=True)
        reduce: Function = block_reduce(reduction)
        return device(lambda numbers: reduce(numbers, None, SharedBuffers(_free_buffer(), 0), 0))

    # ---- Lanes

    def range_summer(
        self, term: Callable[[int, RowData, Context], Real]
    ) -> Callable[[int, int, RowData, Context], Real]:
        zero = self.math.real(0)

        @device
        def add_up(first: int, end: int, data: RowData, context: Context) -> Real:
            total = zero
            j = assume_int32(first + (cuda.threadIdx.x & (LANES - 1)))
            while j < assume_int32(end):
                no_unroll()
                # It may read past `end`, which is safe: the arrays hold a multiple of 32 entries.
                for n in range(TERMS_AT_ONCE):
                    of_item = term(j + n * LANES, data, context)
                    total += of_item if assume_int32(j + n * LANES) < assume_int32(end) else zero
                j = assume_int32(j + TERMS_AT_ONCE * LANES)
            return total

        return add_up

    # ---- Memory

    def loader(self, dtype: str) -> Callable[[int, int], Any]:
        return _shared_loader(dtype)

    def storer(self, dtype: str) -> Callable[[int, int, Any], None]:
        return _shared_storer(dtype)

    # ---- RowAccess

    def run_summariser(self, arrays: Arrays) -> SummariseRuns:
        return self._run_summariser(self._config, arrays)

    def run_walker(
        self, step: Callable[[Carried, Real, int, Context, OptionValues], Carried]
    ) -> RunVisitor[Carried, Context]:
        logit_at = self.logit_at
        acc_dtype = DTYPES[self._config.acc_dtype].type

        @device
        def visit(
            data: RowData,
            run: int,
            is_active: bool,
            carried: Carried,
            context: Context,
            row: OptionValues,
        ) -> Carried:
            logits = cuda.local.array(ELEMENTS_PER_LANE, acc_dtype)
            first = assume_int32(run * data.run_length + (cuda.threadIdx.x & (LANES - 1)))
            left = assume_int32(min(data.run_length, data.length - first) if is_active else 0)
            while left > 0:  # Once, unless the row is so long that its runs are longer than `RUN`.
                no_unroll()
                for n in range(ELEMENTS_PER_LANE):
                    logits[n] = logit_at(data, first + n * LANES, n * LANES < left)
                for n in range(ELEMENTS_PER_LANE):
                    carried = step(carried, logits[n], int32(first + n * LANES), context, row)
                first, left = assume_int32(first + RUN), assume_int32(left - RUN)
            return carried

        return visit

    def run_summer(
        self, zeros: Numbers, terms: Callable[[Real, int, Context, OptionValues], Numbers]
    ) -> RunVisitor[Numbers, Context]:
        as_sums = cast_like(zeros)

        @device
        def add_terms(
            sums: Numbers, logit: Real, index: int, context: Context, row: OptionValues
        ) -> Numbers:
            return as_sums(_add_each(sums, as_sums(terms(logit, index, context, row))))

        return self.run_walker(add_terms)

    def run_binner(self, bin_of: Callable[[Real, Context], int]) -> RunVisitor[int, Context]:
        @device
        def count(
            histogram: int, logit: Real, index: int, context: Context, row: OptionValues
        ) -> int:
            number = bin_of(logit, context)
            if number >= 0:
                shared_add(histogram + INT32_BYTES * int(number), int32(1))
            return histogram

        return self.run_walker(count)

    def pick_storer(self) -> Callable[[RowData, int, Real, int], None]:
        store = pick_storer(self._config)

        @device
        def store_pick(data: RowData, position: int, value: Real, index: int) -> None:
            params, view = data.source
            store(params, view, position, value, index)

        return store_pick

    # ---- Shortcuts, which always decline: short rows go to `router.py` and `sampler.py`.

    def short_row_ranker(self, selector: Selector) -> Callable[[RowData, int], bool]:
        return device(lambda data, k: False)

    def short_row_thresholder(
        self, selector: Selector
    ) -> Callable[[RowData, RowSummary, OptionValues], Real]:
        nan = self.math.real(np.nan)
        return device(lambda data, summary, row: nan)


_add_each = zipped(device(lambda a, b: a + b))


def _logit_reader(config: KernelConfig) -> Callable[[RowData, int, bool], Real]:
    load_logit = logit_loader(config)

    @device
    def logit_at(data: RowData, index: int, is_active: bool) -> Real:
        params, view = data.source
        return load_logit(params, view, index, is_active)

    return logit_at


@cache
def _shared_loader(dtype: str) -> Callable[[int, int], Any]:
    size = np.dtype(dtype).itemsize
    read = state_reader("shared", (np.dtype(dtype).type(0),))
    return device(lambda address, i: read(address + int(i) * size, True)[0])


@cache
def _shared_storer(dtype: str) -> Callable[[int, int, Any], None]:
    size = np.dtype(dtype).itemsize
    write = state_writer("shared", (np.dtype(dtype).type(0),))
    return device(lambda address, i, value: write(address + int(i) * size, True, (value,)))


@device
def _free_buffer() -> int:
    """Return the address of the reduction buffer, once no thread is still reading it.

    All the team's reductions and scans use this one buffer, so each must begin with a barrier.
    """
    cuda.syncthreads()
    return shared_base() + SHARED_HEADER


@cache
def _block_scanner(dtype: str) -> Callable[[Real], tuple[Real, Real]]:
    zero = DTYPES[dtype].type(0)
    read = state_reader("shared", (zero,))
    write = state_writer("shared", (zero,))
    size = zero.itemsize

    @device
    def scan(value: Real) -> tuple[Real, Real]:
        warp, lane = cuda.threadIdx.x >> WARP_LOG2, cuda.threadIdx.x & (WARP - 1)
        # A butterfly adds up the warp. In each step, the upper lanes also note the lower ones' sum.
        before_in_warp, of_warp = zero, value
        for step in range(WARP_LOG2):
            other = cuda.shfl_xor_sync(FULL_MASK, of_warp, 1 << step)
            before_in_warp += other if lane & (1 << step) else zero
            of_warp += other
        buffer = _free_buffer()
        write(buffer + warp * size, lane == 0, (of_warp,))
        cuda.syncthreads()

        # Lane `w` reads the sum of warp `w`. Two more butterflies add up the earlier ones, and all.
        (total,) = read(buffer + lane * size, lane * WARP < cuda.blockDim.x)
        before_warp = total if lane < warp else zero
        for step in range(WARP_LOG2):
            before_warp += cuda.shfl_xor_sync(FULL_MASK, before_warp, 1 << step)
            total += cuda.shfl_xor_sync(FULL_MASK, total, 1 << step)
        return before_warp + before_in_warp, total

    return scan


@device
def _sum_over_lanes(value: Real) -> Real:
    for step in range(LANES_LOG2):
        value += cuda.shfl_xor_sync(FULL_MASK, value, 1 << step)
    return value
