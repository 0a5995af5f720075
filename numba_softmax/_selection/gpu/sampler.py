"""The kernel for filters and draws on a row that stays in registers, together with its weights.

The threads lie over the row as in the core's warp, block or cluster kernel. Each answer is found by
a bisection. In one step of that, every thread goes over its registers, and the group all-reduces.

    top-k    the highest logit that `k` elements reach
    top-p    the highest logit such that those reaching it have `top_p` of the weight left by top-k
    draw     the highest index such that the elements before it have at most `uniform` of the weight

It serves short rows, and some longer ones with top-p. `../plan.py` says which.
"""

from collections.abc import Callable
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
from ..._cuda.reduce.cluster import cluster_reduce, set_up_cluster
from ..._cuda.reduce.thread import thread_reducer
from ..._cuda.reduce.warp import warp_reduce
from ..._operations.interface import Function, Real, Reduction, State
from ..._operations.logits import temperature_divider
from ..._operations.softmax import MaxAndOthers
from ..._plan.config import WARP, KernelConfig, Params
from ..._support.dtypes import DTYPES
from ..maths import filters, sample
from ..maths.bisection import Measure, threshold_bisector
from ..maths.floats import floats_of
from ..maths.sample import Draw
from ..maths.team import int32, int64, weigher
from .elements import logit_loader

WARP_LOG2 = WARP.bit_length() - 1
WAYS = 8  # The search for the warp that holds the draw cuts the warps into this many sets a step.


class Held(NamedTuple):
    """What one thread holds of the row. The three arrays are local ones."""

    params: Params
    view: RowView
    logits: Fragment
    weights: Any
    # A single int32, which counts the all-reduces so far. It tells each one which buffer to use.
    reductions: Any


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
            set_up_cluster()
        row, thread = (
            udivmod(cuda.grid(1), lanes) if in_warp else (cuda.blockIdx.x, cuda.threadIdx.x)
        )
        view = row_view(params, row=row, part=cuda.blockIdx.y, thread=thread)
        logits = cuda.local.array(fragment_shape, acc_dtype)
        weights = cuda.local.array(elements, acc_dtype)
        reductions = cuda.local.array(1, int32)
        reductions[0] = 0
        held = Held(params=params, view=view, logits=logits, weights=weights, reductions=reductions)

        load(params, view, 0, logits)
        state = reduce_row(held, reduce_thread(logits, view.options))
        for i in range(elements):
            weights[i] = weight(logits[0, 0, i], state.max, view.options)
        store(params, view, finish(held, state, find_threshold(held, state)))

    return kernel


def _all_reducer(config: KernelConfig, reduction: Reduction) -> Callable[[Held, Any], Any]:
    """Return `all_reduce(held, state)`, over all the threads that share the row."""
    if config.scope == "warp":
        reduce_lanes = warp_reduce(reduction, config.lanes_per_row)
        return device(lambda held, state: reduce_lanes(state, held.view.options))
    reduce = (cluster_reduce if config.scope == "cluster" else block_reduce)(reduction)

    @device
    def all_reduce(held: Held, state: State) -> State:
        call_index = int64(held.reductions[0])
        held.reductions[0] = call_index + 1
        # Repeated cluster reductions need four buffers, so the plan's two are cut in half.
        address, size = shared_buffers(held.params)
        return reduce(state, held.view.options, SharedBuffers(address, size >> 1), call_index)

    return all_reduce


def _reduction_of(identity: State, merge: Callable[[Any, Any], Any]) -> Reduction:
    """Return the reduction of tuples by a Python function, which needs none of the options."""
    merge = device(merge)
    return Reduction(identity, device(lambda a, b, row: merge(a, b)), is_symmetric=True)


def _threshold_finder(config: KernelConfig) -> Callable[[Held, MaxAndOthers], Real]:
    """Return `find(held, state)`, which gives the threshold of all three filters."""
    math, fusion = MATH[config.acc_dtype], config.operation.fusion
    log, lowest, zero = math.log, math.lowest, math.real(0)
    has_min_p = fusion.has("min_p")
    can_filter = filters.filter_checker(math, fusion)
    threshold_of_ratio = filters.ratio_thresholder(math, fusion)
    # The rows that share a warp go on until all are done.
    in_any_row = lanes_max(WARP if config.lanes_per_row < WARP else 1, config.capability)
    bisect = threshold_bisector(
        math,
        fusion,
        measure_count=_measurer(config, by_weight=False),
        measure_weight=_measurer(config, by_weight=True),
        any_unfinished=device(lambda is_unfinished: in_any_row(np.uint32(is_unfinished))),
    )

    @device
    def find(held: Held, state: MaxAndOthers) -> Real:
        row = held.view.options
        is_valid = can_filter(state, row) & (state.max >= lowest)
        threshold = bisect(held, held.params.length, is_valid, state, row)
        if has_min_p and is_valid and row.min_p > zero:
            threshold = max(threshold, threshold_of_ratio(state.max, log(row.min_p), row))
        return threshold

    return find


def _measurer(config: KernelConfig, *, by_weight: bool) -> Measure[Held]:
    elements = config.body_size
    zero, one, infinity = map(MATH[config.acc_dtype].real, (0, 1, np.inf))
    nothing = (zero, infinity, -infinity)
    all_reduce = _all_reducer(
        config, _reduction_of(nothing, lambda a, b: (a[0] + b[0], min(a[1], b[1]), max(a[2], b[2])))
    )

    @device
    def measure(held: Held, pivot: Real) -> tuple[Real, Real, Real]:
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


def _threshold_checker(config: KernelConfig) -> Callable[[Held, MaxAndOthers, Real], tuple[Real]]:
    """Return `finish(held, state, threshold)` for a call with no draw. It gives the row stats."""
    math = MATH[config.acc_dtype]
    can_filter = filters.filter_checker(math, config.operation.fusion)
    nan = math.real(np.nan)
    return device(
        lambda held, state, threshold: (threshold if can_filter(state, held.view.options) else nan,)
    )


def _drawer(config: KernelConfig) -> Callable[[Held, MaxAndOthers, Real], Draw]:
    """Return `draw(held, state, threshold)`. It zeroes the weights that the filters drop."""
    math, fusion = MATH[config.acc_dtype], config.operation.fusion
    real, log1p = math.real, math.log1p
    elements = config.body_size
    gives_log_prob = "log_prob" in fusion.row_outputs
    zero, one = real(0), real(1)
    add_up = _all_reducer(
        config, _reduction_of((zero, zero), lambda a, b: (a[0] + b[0], a[1] + b[1]))
    )
    find_index = _index_finder(config)
    can_draw = sample.draw_checker(math, fusion)
    is_greedy = sample.greedy_checker(math, fusion)
    min_drawable = sample.min_drawable_finder(math, fusion)
    divide_by_temperature = temperature_divider(math, fusion)
    load_logit = logit_loader(config)
    no_draw = sample.failed_draw(math)

    @device
    def draw(held: Held, state: MaxAndOthers, threshold: Real) -> Draw:
        row = held.view.options
        min_logit = min_drawable(threshold, state.max, row)
        below_max = maxima = zero  # The weight below the maximum, and the count of logits at it.
        for i in range(elements):
            logit = held.logits[0, 0, i]
            weight = held.weights[i] = held.weights[i] if logit >= min_logit else zero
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
        return (
            Draw(drawn=int64(index), log_prob=log_p, threshold=threshold) if is_drawn else no_draw
        )

    return draw


def _index_finder(config: KernelConfig) -> Callable[[Held, Real], int]:
    """Return `find(held, goal)`: the first index whose running weight exceeds the goal.

    Each warp holds one contiguous *stretch* of the row. The group first finds the warp whose
    stretch has the answer, and that warp then finds the index one bit at a time.
    """
    math = MATH[config.acc_dtype]
    lanes, elements, vector_size = config.lanes_per_row, config.body_size, config.vector_size
    in_warp = config.scope == "warp"
    steps = (lanes * elements - 1).bit_length()
    zero = math.real(0)
    next_down = floats_of(math).next_down
    add_lanes = warp_reduce(_reduction_of((zero,), lambda a, b: (a[0] + b[0],)), lanes)
    find_stretch = None if in_warp else _stretch_finder(config)
    # All the other warps offer 0, so a maximum sends the index to every thread.
    broadcast = _all_reducer(config, _reduction_of((int32(0),), lambda a, b: (max(a[0], b[0]),)))

    @device
    def weight_before(held: Held, end: int) -> Real:
        """Return the weight of the first `end` elements of this warp's stretch."""
        own_end = assume_int32(end - (cuda.threadIdx.x & (lanes - 1)) * vector_size)
        total = zero
        for i in range(elements):
            if i // vector_size * lanes * vector_size + i % vector_size < own_end:
                total += held.weights[i]
        return add_lanes((total,), None)[0]

    @device
    def find_in_stretch(held: Held, goal: Real, total: Real) -> int:
        goal = min(goal, next_down(total))  # Rounding may have put the goal past the stretch.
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
        return assume_int32(broadcast(held, (int32(index),))[0])

    return find


def _stretch_finder(config: KernelConfig) -> Callable[[Held, Real, Real], tuple[bool, Real]]:
    """Return `find(held, goal, weight)`, where `weight` is that of this warp's stretch.

    It looks for the stretch in which the running weight passes the goal. It gives whether that is
    this warp's, and the goal minus the weight of all the stretches before that one.

    Each step cuts the warps still in question into `WAYS` sets, and all-reduces the weight of each.
    It goes on with the last set that has any weight and starts at or before the goal. So a step
    finds one digit of the warp's number in base `WAYS`, from the highest down.
    """
    zero = DTYPES[config.acc_dtype].type(0)
    add_each = zipped(device(lambda a, b: a + b))
    add_up = _all_reducer(config, _reduction_of((zero,) * WAYS, lambda a, b: add_each(a, b)))
    one_hot = unroll(device(lambda way, own_way, weight: weight if way == own_way else zero), WAYS)
    bits = WAYS.bit_length() - 1

    @device
    def find(held: Held, goal: Real, weight: Real) -> tuple[bool, Real]:
        warps = cuda.blockDim.x >> WARP_LOG2
        warp = assume_int32(cuda.blockIdx.y * warps + (cuda.threadIdx.x >> WARP_LOG2))
        shift, chosen = 0, 0
        while (warps * cuda.gridDim.y - 1) >> shift:
            shift += bits
        while shift:
            no_unroll()
            shift -= bits
            # The set that this warp is in, if any. Only its first lane adds its weight.
            own_way = (warp >> shift) - chosen * WAYS if cuda.threadIdx.x & (WARP - 1) == 0 else -1
            weights = add_up(held, one_hot(own_way, weight))
            best, before, rest = 0, zero, goal
            for way in range(WAYS):
                if (weights[way] > zero) & (before <= goal):
                    best, rest = way, goal - before
                before += weights[way]
            chosen, goal = chosen * WAYS + best, rest
        return warp == chosen, goal

    return find
