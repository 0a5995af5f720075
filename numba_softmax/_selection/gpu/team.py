"""The GPU's `Team`: a block, in which eight lanes share a run and take its elements in turn.

They load an element at a time, which serves any alignment. Most passes read only a few runs.
"""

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
from ..maths.team import RUN, Numbers, RowData, Team
from .picks import logit_loader, pick_storer

LANES = 8
ELEMENTS = RUN // LANES  # That a lane loads at once.
_add_each = zipped(device(lambda a, b: a + b))


def block_team(config: KernelConfig, summarise: Function) -> Team:
    """`summarise` is as `Team` has it. A row's `place` is its `(params, view)`."""
    real = DTYPES[config.acc_dtype].type
    zero = real(0)
    load_logit = logit_loader(config)

    @device
    def logit_at(data: RowData, index: int, is_on: bool) -> Real:
        params, view = data.place
        return load_logit(params, view, index, is_on)

    def run_summer(identity: Numbers, terms: Function) -> Function:
        as_state = cast_like(identity)

        @device
        def step(sums: Numbers, logit: Real, index: int, given: Any, row: OptionValues) -> Any:
            return as_state(_add_each(sums, as_state(terms(logit, index, given, row))))

        return run_folder(step)

    def run_folder(step: Function) -> Function:
        @device
        def fold(
            data: RowData, run: int, is_on: bool, state: Any, given: Any, row: OptionValues
        ) -> Any:
            logits = cuda.local.array(ELEMENTS, real)
            first = assume_int32(run * data.run_length + (cuda.threadIdx.x & (LANES - 1)))
            left = assume_int32(min(data.run_length, data.length - first) if is_on else 0)
            while left > 0:  # Once, unless the row is very long.
                no_unroll()
                for n in range(ELEMENTS):
                    logits[n] = logit_at(data, first + n * LANES, n * LANES < left)
                for n in range(ELEMENTS):
                    state = step(state, logits[n], np.int32(first + n * LANES), given, row)
                first, left = assume_int32(first + RUN), assume_int32(left - RUN)
            return state

        return fold

    def run_counter(bin_of: Function) -> Function:
        @device
        def count(bins: int, logit: Real, index: int, given: Any, row: OptionValues) -> int:
            number = bin_of(logit, given)
            if number >= 0:
                shared_add(bins + 4 * int(number), np.int32(1))
            return bins

        return run_folder(count)

    def lane_summer(term: Function) -> Function:
        @device
        def add_up(first: int, end: int, data: RowData, own: Any) -> Real:
            total = zero
            j = assume_int32(first + (cuda.threadIdx.x & (LANES - 1)))
            while j < assume_int32(end):
                no_unroll()
                for n in range(4):  # The arrays have room for a multiple of 32 items.
                    of_item = term(j + n * LANES, data, own)
                    total += of_item if assume_int32(j + n * LANES) < assume_int32(end) else zero
                j = assume_int32(j + 4 * LANES)
            return total

        return add_up

    def picker() -> Function:
        store = pick_storer(config)
        return device(lambda data, at, value, i: store(data.place[0], data.place[1], at, value, i))

    return Team(
        math=MATH[config.acc_dtype],
        wide=real,
        thread=device(lambda: assume_int32(cuda.threadIdx.x)),
        threads=device(lambda: assume_int32(cuda.blockDim.x)),
        sync=device(lambda: cuda.syncthreads()),
        count=device(lambda is_true: cuda.syncthreads_count(np.int32(is_true))),
        as_int32=assume_int32,
        loader=_loader,
        storer=_storer,
        add=shared_add,
        all_reducer=_all_reducer,
        scan=_scanner(config.acc_dtype),
        lanes=LANES,
        runs_at_once=WARP // LANES,
        chunk=WARP,
        sum_over_lanes=_sum_over_lanes,
        lane_summer=lane_summer,
        run_summer=run_summer,
        run_folder=run_folder,
        run_counter=run_counter,
        logit_at=logit_at,
        summarise=summarise,
        picker=picker,
    )


@cache
def _loader(dtype: str) -> Function:
    size = np.dtype(dtype).itemsize
    read = state_reader("shared", (np.dtype(dtype).type(0),))
    return device(lambda address, i: read(address + int(i) * size, True)[0])


@cache
def _storer(dtype: str) -> Function:
    size = np.dtype(dtype).itemsize
    write = state_writer("shared", (np.dtype(dtype).type(0),))
    return device(lambda address, i, value: write(address + int(i) * size, True, (value,)))


@device
def _buffer() -> int:
    """Every reduction has the same buffer, so a barrier must come before each."""
    cuda.syncthreads()
    return shared_base() + SHARED_HEADER


def _all_reducer(identity: Numbers, merge: Function) -> Function:
    reduction = Reduction(identity, device(lambda a, b, row: merge(a, b)), is_symmetric=True)
    reduce = block_reduce(reduction)
    return device(lambda numbers: reduce(numbers, None, SharedBuffers(_buffer(), 0), 0))


@cache
def _scanner(dtype: str) -> Function:
    zero = DTYPES[dtype].type(0)
    read = state_reader("shared", (zero,))
    write = state_writer("shared", (zero,))
    size = zero.itemsize

    @device
    def scan(own: Real) -> tuple[Real, Real]:
        warp, lane = cuda.threadIdx.x >> 5, cuda.threadIdx.x & (WARP - 1)
        in_warp, of_warp = zero, own
        for step in range(5):  # A butterfly, in which the upper half adds the lower half's sum.
            other = cuda.shfl_xor_sync(FULL_MASK, of_warp, 1 << step)
            in_warp += other if lane & (1 << step) else zero
            of_warp += other
        buffer = _buffer()
        write(buffer + warp * size, lane == 0, (of_warp,))
        cuda.syncthreads()
        (total,) = read(buffer + lane * size, lane * WARP < cuda.blockDim.x)
        before = total if lane < warp else zero
        for step in range(5):
            before += cuda.shfl_xor_sync(FULL_MASK, before, 1 << step)
            total += cuda.shfl_xor_sync(FULL_MASK, total, 1 << step)
        return before + in_warp, total

    return scan


@device
def _sum_over_lanes(value: Real) -> Real:
    for step in range(3):
        value += cuda.shfl_xor_sync(FULL_MASK, value, 1 << step)
    return value
