"""Top-k of short rows, as in routing to experts. A few lanes hold a row, as in `warp.py`.

Each element becomes one 32-bit *key*, so that a single integer maximum picks a logit and its index:

    | the logit's high bits, in an order like the float's | the index, counted down |

The keys differ, so round `r` finds the largest that is below round `r - 1`'s. A 16-bit float loses
no bits to the index. A float32 may, and if that leaves two picks in doubt, the warp ranks its rows
again by whole logits and indices, as it always does for float64.
"""

from typing import Any

import numpy as np

from ..._cuda.arch import (
    assume_int32,
    cuda,
    device,
    lanes_max,
    no_unroll,
    ordered_bits,
    udivmod,
    uninitialized_array,
)
from ..._cuda.io.load import body_loader
from ..._cuda.io.view import Fragment, row_viewer
from ..._cuda.operation import operation_for
from ..._cuda.reduce.thread import thread_reducer
from ..._cuda.reduce.warp import warp_reduce
from ..._operations.interface import Function, OptionValues, Real, Reduction
from ..._operations.softmax import MaxAndOthers
from ..._plan.config import WARP, KernelConfig, Params
from ..._support.dtypes import DTYPES, SIZES
from ..maths.team import MAX_LENGTH
from .picks import logit_loader, pick_storer

uint32: Any = np.uint32
int32: Any = np.int32
Picks = Any  # A local array of indices. Pick `r` is entry `r // lanes` of lane `r % lanes`.


def router_kernel(config: KernelConfig) -> Function:
    op = operation_for(config)
    lanes = config.lanes_per_row
    elements = config.body_size
    fragment_shape = config.fragment_shape
    acc_dtype = DTYPES[config.acc_dtype].type
    renormalizes = config.operation.fusion.has("renormalize")
    new_picks = uninitialized_array(elements + 1, "int32")  # A round past `k` fills a spare entry.
    new_logits = uninitialized_array(elements, config.acc_dtype)
    row_view = row_viewer(config)
    load = body_loader(config, "global")
    reduce_thread = thread_reducer(config)
    reduce_lanes = warp_reduce(op.reduction, lanes)
    rank_by_keys = _key_ranker(config)
    rank_exactly = _exact_ranker(config)
    load_logit = logit_loader(config)
    store = pick_storer(config)
    identity, combine = op.reduction.identity, op.reduction.combine
    finalize, result = op.finalize, op.row_outputs["out"]
    zero = acc_dtype(0)

    @cuda.jit
    def kernel(params: Params) -> None:
        row, lane = udivmod(cuda.grid(1), lanes)
        view = row_view(params, row=row, part=0, thread=lane)
        k = assume_int32(int(view.options.k))
        values = cuda.local.array(fragment_shape, acc_dtype)
        picks, logits = new_picks(), new_logits()

        load(params, view, 0, values)
        state = identity if renormalizes else reduce_thread(values, view.options)
        if not rank_by_keys(values, lane, k, picks):
            load(params, view, 0, values)  # Again, or they would take registers beside the keys.
            rank_exactly(values, lane, k, picks)

        own_picks = assume_int32(udivmod(k - lane + lanes - 1, lanes)[0] * (row < params.rows))
        for n in range(own_picks):
            no_unroll()
            logit = logits[n] = load_logit(params, view, assume_int32(picks[n]), True)
            if renormalizes:
                of_pick = MaxAndOthers(logit, zero if logit == logit else logit)
                state = combine(state, of_pick, view.options)
        state = reduce_lanes(state, view.options)
        stats = finalize(state, state, view.options)
        for n in range(own_picks):
            no_unroll()
            place = n * lanes + lane
            value = result(stats, (logits[n],), view.options)
            store(params, view, place, value, picks[n] if value == value else int32(place))

    return kernel


def _indexer(config: KernelConfig) -> Function:
    """Return `index_of(i, lane)`, for element `i` of a lane's fragment."""
    lanes, vector_size = config.lanes_per_row, config.vector_size
    return device(lambda i, lane: (i // vector_size * lanes + lane) * vector_size + i % vector_size)


def _key_ranker(config: KernelConfig) -> Function:
    """Return `rank(values, lane, k, picks)`, which says whether the whole warp's picks are sure."""
    if config.acc_dtype == "float64":
        return device(lambda values, lane, k, picks: False)
    lanes, elements = config.lanes_per_row, config.body_size
    index_mask = uint32((1 << (lanes * elements - 1).bit_length()) - 1)
    may_lose_bits = SIZES[config.dtypes[0]] > 2 or config.operation.prepares
    may_lose_bits |= config.dtypes[0] in ("int16", "uint16")
    index_of = _indexer(config)
    max_of_row = lanes_max(lanes, config.capability)
    max_of_warp = lanes_max(WARP, config.capability)
    none = uint32(0)

    @device
    def rank(values: Fragment, lane: int, k: int, picks: Picks) -> bool:
        keys = cuda.local.array(elements, uint32)
        bits = none
        of_lane = uint32(index_of(0, lane))  # It is left out of the keys, and added to `last`.
        for i in range(elements):
            logit = values[0, 0, i]
            keys[i] = uint32((ordered_bits(logit) | index_mask) ^ uint32(index_of(i, 0)))
            bits = uint32(bits | np.float32(logit).view(uint32))

        last, is_close = none, False
        r = 0  # Numba's `range` would count in 64 bits.
        while r < assume_int32(k + may_lose_bits):  # One more shows if the last has a rival.
            no_unroll()
            # Modulo 2**32, the keys that are below the last are the furthest above it.
            gap, own_last = none, uint32(last + of_lane)
            for i in range(elements):
                gap = max(gap, uint32(keys[i] - own_last))
            key = uint32(last + max_of_row(gap))
            is_close |= uint32(key ^ last) <= index_mask
            last = key
            if assume_int32((r ^ lane) & (lanes - 1)) == 0:  # r % lanes == lane
                picks[uint32(r) // uint32(lanes)] = int32(index_mask - (key & index_mask))
            r = assume_int32(r + 1)
        if may_lose_bits and max_of_warp(uint32(is_close)):
            return not max_of_warp(uint32(bits & index_mask))
        return True

    return rank


def _exact_ranker(config: KernelConfig) -> Function:
    lanes, elements = config.lanes_per_row, config.body_size
    index_of = _indexer(config)
    infinity = DTYPES[config.acc_dtype].type(np.inf)
    nothing = (-infinity, int32(MAX_LENGTH))

    @device
    def first_of(a: tuple[Real, int], b: tuple[Real, int], row: OptionValues) -> tuple[Real, int]:
        return a if (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1])) else b

    first_of_row = warp_reduce(Reduction(nothing, first_of, is_symmetric=True), lanes)

    @device
    def rank(values: Fragment, lane: int, k: int, picks: Picks) -> None:
        last_logit, last_index = infinity, int32(-1)
        for r in range(k):
            no_unroll()
            best = nothing
            for i in range(elements - 1, -1, -1):
                logit, index = values[0, 0, i], int32(index_of(i, lane))
                logit = logit if logit == logit else infinity  # A NaN must be among the picks.
                is_left = (logit < last_logit) | ((logit == last_logit) & (index > last_index))
                best = (logit, index) if is_left & (logit >= best[0]) else best
            last_logit, last_index = first_of_row(best, None)
            batch, owner = udivmod(r, lanes)
            if owner == lane:
                picks[batch] = last_index

    return rank
