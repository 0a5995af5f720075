"""Filters and the draw, on a row that stays in registers together with its weights.

The threads lie over it as in `warp.py`, `block.py` or `cluster.py`. Each question is a bisection.
In each step a thread goes over its registers, and the group all-reduces.

    top-k    the highest logit that `k` elements reach
    top-p    the highest logit from which the weights add up to `p` of those that are left
    draw     the highest index before which they add up to no more than `uniform` of theirs

It serves short rows, and top-p on a few long ones. `selection.py` serves the others.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._cuda.arch import (
    MATH,
    assume_int32,
    cuda,
    device,
    lanes_max,
    no_unroll,
    udivmod,
    unroll,
    zipped,
)
from ..._cuda.io.load import body_loader
from ..._cuda.io.store import row_output_storer
from ..._cuda.io.view import Fragment, RowView, row_viewer
from ..._cuda.operation import operation_for
from ..._cuda.reduce.block import block_reduce
from ..._cuda.reduce.buffer import SharedBuffers, shared_buffers
from ..._cuda.reduce.cluster import cluster_prologue, cluster_reduce
from ..._cuda.reduce.thread import thread_reducer
from ..._cuda.reduce.warp import warp_reduce
from ..._operations.interface import Function, Real, Reduction
from ..._operations.logits import temperature_divider
from ..._operations.softmax import MaxAndOthers
from ..._plan.config import WARP, KernelConfig, Params
from ..._support.dtypes import DTYPES
from ..maths import filters, sample
from ..maths.bisection import bisecting_cutter
from ..maths.keys import floats_of
from ..maths.runs import weigher
from ..maths.team import Numbers
from .picks import logit_loader

int32: Any = np.int32
int64: Any = np.int64
WAYS = 8  # Into which a step of the draw cuts the warps' stretches.


class Held(NamedTuple):
    """What one thread holds of the row. The three arrays are local ones."""

    params: Params
    view: RowView
    logits: Fragment
    weights: Any
    reductions: Any  # One number, which tells each all-reduce whose turn it is among the buffers.


def sampler_kernel(config: KernelConfig) -> Function:
    in_warp, in_cluster = config.scope == "warp", config.scope == "cluster"
    lanes, elements = config.lanes_per_row, config.body_size
    fragment_shape = config.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    fusion = config.operation.fusion
    row_view = row_viewer(config)
    load = body_loader(config, "global")
    reduce_thread = thread_reducer(config)
    reduce_row = _all_reducer(config, operation_for(config).reduction)
    weight = weigher(MATH[config.acc_dtype], sample.with_unchecked_temperature(fusion))
    find_threshold = _threshold_finder(config)
    finish = _drawer(config) if fusion.has("uniform") else _threshold_checker(config)
    store = row_output_storer(config)

    @cuda.jit
    def kernel(params: Params) -> None:
        if in_cluster:
            cluster_prologue()
        row, thread = (
            udivmod(cuda.grid(1), lanes) if in_warp else (cuda.blockIdx.x, cuda.threadIdx.x)
        )
        view = row_view(params, row=row, part=cuda.blockIdx.y, thread=thread)
        logits = cuda.local.array(fragment_shape, acc_dtype)
        weights = cuda.local.array(elements, acc_dtype)
        reductions = cuda.local.array(1, int32)
        reductions[0] = 0
        held = Held(params, view, logits, weights, reductions)

        load(params, view, 0, logits)
        state = reduce_row(held, reduce_thread(logits, view.options))
        for i in range(elements):
            weights[i] = weight(logits[0, 0, i], state.max, view.options)
        store(params, view, finish(held, state, find_threshold(held, state)))

    return kernel


def _all_reducer(config: KernelConfig, reduction: Reduction) -> Function:
    if config.scope == "warp":
        reduce_lanes = warp_reduce(reduction, config.lanes_per_row)
        return device(lambda held, state: reduce_lanes(state, held.view.options))
    reduce = (cluster_reduce if config.scope == "cluster" else block_reduce)(reduction)

    @device
    def all_reduce(held: Held, state: Numbers) -> Numbers:
        turn = int64(held.reductions[0])
        held.reductions[0] = turn + 1
        address, size = shared_buffers(held.params)  # A cluster cuts these two buffers into four.
        return reduce(state, held.view.options, SharedBuffers(address, size >> 1), turn)

    return all_reduce


def _merging(identity: Numbers, merge: Function) -> Reduction:
    merge = device(merge)
    return Reduction(identity, device(lambda a, b, row: merge(a, b)), is_symmetric=True)


def _threshold_finder(config: KernelConfig) -> Function:
    math, fusion = MATH[config.acc_dtype], config.operation.fusion
    log, lowest, zero = math.log, math.lowest, math.real(0)
    has_min_p = fusion.has("min_p")
    can_filter = filters.filter_checker(math, fusion)
    lowest_within = filters.gap_threshold(math, fusion)
    # The rows that share a warp go on until all are done.
    in_any_row = lanes_max(WARP if config.lanes_per_row < WARP else 1, config.capability)
    any_goes_on = device(lambda goes_on: in_any_row(np.uint32(goes_on)))
    cut = bisecting_cutter(math, fusion, partial(_measurer, config), any_goes_on)

    @device
    def find(held: Held, state: MaxAndOthers) -> Real:
        row = held.view.options
        is_valid = can_filter(state, row) & (state.max >= lowest)
        threshold = cut(held, held.params.length, is_valid, state, row)
        if has_min_p and is_valid and row.min_p > zero:
            threshold = max(threshold, lowest_within(state.max, log(row.min_p), row))
        return threshold

    return find


def _measurer(config: KernelConfig, by_weight: bool) -> Function:
    elements = config.body_size
    zero, one, infinity = map(MATH[config.acc_dtype].real, (0, 1, np.inf))
    nothing = (zero, infinity, -infinity)
    all_reduce = _all_reducer(
        config, _merging(nothing, lambda a, b: (a[0] + b[0], min(a[1], b[1]), max(a[2], b[2])))
    )

    @device
    def measure(held: Held, pivot: Real) -> Numbers:
        total, above, below = nothing
        for i in range(elements):
            logit = held.logits[0, 0, i]
            if logit >= pivot:
                total += held.weights[i] if by_weight else one
                above = min(above, logit)
            else:
                below = max(below, logit)
        return all_reduce(held, (total, above, below))

    return measure


def _threshold_checker(config: KernelConfig) -> Function:
    math = MATH[config.acc_dtype]
    can_filter = filters.filter_checker(math, config.operation.fusion)
    nan = math.real(np.nan)
    return device(
        lambda held, state, found: (found if can_filter(state, held.view.options) else nan,)
    )


def _drawer(config: KernelConfig) -> Function:
    math, fusion = MATH[config.acc_dtype], config.operation.fusion
    real, log1p = math.real, math.log1p
    elements = config.body_size
    gives_log_prob = "log_prob" in fusion.row_outputs
    lowest, zero, one = math.lowest, real(0), real(1)
    add_up = _all_reducer(config, _merging((zero, zero), lambda a, b: (a[0] + b[0], a[1] + b[1])))
    find_index = _index_finder(config)
    can_draw = sample.draw_checker(math, fusion)
    is_greedy = sample.greedy_checker(math, fusion)
    least_of = sample.least_drawn(math, fusion)
    divide_by_temperature = temperature_divider(math, fusion)
    load_logit = logit_loader(config)
    draw_of = sample.Draw
    nothing = draw_of(int64(-1), real(np.nan), lowest)

    @device
    def draw(held: Held, state: MaxAndOthers, threshold: Real) -> sample.Draw:
        row = held.view.options
        least = least_of(threshold, state.max, row)
        below_max = maxima = zero
        for i in range(elements):
            logit = held.logits[0, 0, i]
            weight = held.weights[i] = held.weights[i] if logit >= least else zero
            below_max += weight if logit < state.max else zero
            maxima += one if logit == state.max else zero
        below_max, maxima = add_up(held, (below_max, maxima))
        goal = zero if is_greedy(row) else real(row.uniform) * (below_max + maxima)
        index = find_index(held, goal)

        is_drawn = can_draw(state, row)
        log_p = zero
        if gives_log_prob and is_drawn and not is_greedy(row):
            gap = load_logit(held.params, held.view, index, True) - state.max
            log_p = divide_by_temperature(gap, row) - log1p(below_max + (maxima - one))
        return draw_of(int64(index), log_p, threshold) if is_drawn else nothing

    return draw


def _index_finder(config: KernelConfig) -> Function:
    """Return `find(held, goal)`: the first index whose running weight exceeds the goal.

    Each warp holds one stretch of the row, in which it looks once it knows the weight before that.
    """
    math = MATH[config.acc_dtype]
    lanes, elements, vector_size = config.lanes_per_row, config.body_size, config.vector_size
    in_warp = config.scope == "warp"
    steps = (lanes * elements - 1).bit_length()
    zero = math.real(0)
    next_down = floats_of(math).next_down
    add_lanes = warp_reduce(_merging((zero,), lambda a, b: (a[0] + b[0],)), lanes)
    find_stretch = None if in_warp else _stretch_finder(config)
    share = _all_reducer(config, _merging((int32(0),), lambda a, b: (max(a[0], b[0]),)))

    @device
    def weight_before(held: Held, end: int) -> Real:
        own_end = assume_int32(end - (cuda.threadIdx.x & (lanes - 1)) * vector_size)
        total = zero
        for i in range(elements):
            if i // vector_size * lanes * vector_size + i % vector_size < own_end:
                total += held.weights[i]
        return add_lanes((total,), None)[0]

    @device
    def find_in_stretch(held: Held, goal: Real, total: Real) -> int:
        goal = min(goal, next_down(total))  # Rounding must not leave it out of reach.
        index = 0
        for step in range(steps - 1, -1, -1):
            no_unroll()
            index += 1 << step if weight_before(held, index + (1 << step)) <= goal else 0
        return index

    if find_stretch is None:
        return device(
            lambda held, goal: find_in_stretch(held, goal, weight_before(held, 1 << steps))
        )

    @device
    def find(held: Held, goal: Real) -> int:
        total = weight_before(held, 1 << steps)
        is_own, rest = find_stretch(held, goal, total)
        index = 0
        if is_own:
            begin = held.view.begin + (cuda.threadIdx.x & -WARP) * elements
            index = begin + find_in_stretch(held, rest, total)
        return assume_int32(share(held, (int32(index),))[0])

    return find


def _stretch_finder(config: KernelConfig) -> Function:
    """Return `find(held, goal, this warp's weight)`: whether it holds the goal, and what is left.

    Each step weighs an eighth of the warps at a time. The last of those with any weight wins, of
    the ones that start at or before the goal.
    """
    zero = DTYPES[config.acc_dtype].type(0)
    add_each = zipped(device(lambda a, b: a + b))
    add_up = _all_reducer(config, _merging((zero,) * WAYS, lambda a, b: add_each(a, b)))
    one_hot = unroll(device(lambda way, own, weight: weight if way == own else zero), WAYS)
    bits = WAYS.bit_length() - 1

    @device
    def find(held: Held, goal: Real, weight: Real) -> tuple[bool, Real]:
        warps = cuda.blockDim.x >> 5
        warp = assume_int32(cuda.blockIdx.y * warps + (cuda.threadIdx.x >> 5))
        shift, chosen = 0, 0
        while (warps * cuda.gridDim.y - 1) >> shift:
            shift += bits
        while shift:
            no_unroll()
            shift -= bits
            own = (warp >> shift) - chosen * WAYS if cuda.threadIdx.x & (WARP - 1) == 0 else -1
            weights = add_up(held, one_hot(own, weight))
            best, before, rest = 0, zero, goal
            for way in range(WAYS):
                if (weights[way] > zero) & (before <= goal):
                    best, rest = way, goal - before
                before += weights[way]
            chosen, goal = chosen * WAYS + best, rest
        return warp == chosen, goal

    return find
