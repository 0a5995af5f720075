"""`softmax_top_k` of short rows, as in routing to experts. A few lanes hold a row in registers.

The lanes lie over the row as in the core's warp kernel. Each element becomes one 32-bit *key*, so
that a single integer maximum finds both a logit and its index:

    | the logit's high bits, which sort as the floats do | the index, counted down |

No two keys of a row are equal. So each round finds the next pick as the largest key that is below
the last round's.

A 16-bit float loses no bits to the index, but a float32 may. If that leaves the order of two picks
in doubt, the warp ranks its rows again by whole logits and indices. For float64 it always does.
"""

from collections.abc import Callable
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
from ..._operations.interface import Function, OptionValues, Reduction
from ..._operations.softmax import MaxAndOthers
from ..._options.ranges import MAX_SELECTION_LENGTH
from ..._plan.config import WARP, KernelConfig, Params
from ..._support.dtypes import DTYPES, SIZES
from ..maths.candidates import Candidate
from ..maths.team import int32
from .elements import logit_loader, pick_storer

uint32: Any = np.uint32
# A local array of the picks' indices. Pick `r` is entry `r // lanes` in lane `r % lanes`.
Picks = Any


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
    finalize, value_of = op.finalize, op.row_outputs["out"]
    zero = acc_dtype(0)

    @cuda.jit
    def kernel(params: Params) -> None:
        row, lane = udivmod(cuda.grid(1), lanes)
        view = row_view(params, row=row, part=0, thread=lane)
        k = assume_int32(int(view.options.k))
        values = cuda.local.array(fragment_shape, acc_dtype)
        picks, logits = new_picks(), new_logits()

        load(params, view, 0, values)
        # To renormalize is to take the softmax of the picks alone, which are reduced further down.
        state = identity if renormalizes else reduce_thread(values, view.options)
        if not rank_by_keys(values, lane, k, picks):
            # Load the logits again. To keep them would have taken registers beside the keys.
            load(params, view, 0, values)
            rank_exactly(values, lane, k, picks)

        # Each lane finishes its own picks. One that lies past the last row has none.
        own_picks = assume_int32(udivmod(k - lane + lanes - 1, lanes)[0] * (row < params.rows))
        for n in range(own_picks):
            no_unroll()
            logit = logits[n] = load_logit(params, view, assume_int32(picks[n]), True)
            if renormalizes:
                # A maximum ignores NaN, so the sum has to carry it.
                is_nan = logit != logit
                of_pick = MaxAndOthers(identity[0], logit) if is_nan else MaxAndOthers(logit, zero)
                state = combine(state, of_pick, view.options)
        state = reduce_lanes(state, view.options)
        stats = finalize(state, state, view.options)
        for n in range(own_picks):
            no_unroll()
            position = n * lanes + lane
            value = value_of(stats, (logits[n],), view.options)
            # A row whose softmax is NaN gets the indices from 0 to k - 1.
            store(params, view, position, value, picks[n] if value == value else int32(position))

    return kernel


def _indexer(config: KernelConfig) -> Callable[[int, int], int]:
    """Return `index_of(i, lane)`: the index in the row of element `i` of a lane's fragment."""
    lanes, vector_size = config.lanes_per_row, config.vector_size
    return device(lambda i, lane: (i // vector_size * lanes + lane) * vector_size + i % vector_size)


def _key_ranker(config: KernelConfig) -> Callable[[Fragment, int, int, Picks], bool]:
    """Return `rank(values, lane, k, picks)`, which fills `picks` by comparing keys.

    It returns whether the picks of all the warp's rows are certain.
    """
    if config.acc_dtype == "float64":
        return device(lambda values, lane, k, picks: False)
    lanes, elements = config.lanes_per_row, config.body_size
    index_mask = uint32((1 << (lanes * elements - 1).bit_length()) - 1)
    # Only an unchanged 16-bit float, or an 8-bit number, is sure to leave the index's bits free.
    may_lose_bits = SIZES[config.dtypes[0]] > 2 or config.operation.prepares
    may_lose_bits |= config.dtypes[0] in ("int16", "uint16")
    index_of = _indexer(config)
    max_of_row = lanes_max(lanes, config.capability)
    max_of_warp = lanes_max(WARP, config.capability)
    zero = uint32(0)

    @device
    def rank(values: Fragment, lane: int, k: int, picks: Picks) -> bool:
        keys = cuda.local.array(elements, uint32)
        used_bits = zero  # The bits that are set in any of this lane's logits.
        # The stored keys have lane 0's indices, which are constants. That leaves each too large by
        # `lane_offset`, so the loop below adds as much to the key that it compares them with.
        lane_offset = uint32(index_of(0, lane))
        for i in range(elements):
            logit = values[0, 0, i]
            keys[i] = uint32((ordered_bits(logit) | index_mask) ^ uint32(index_of(i, 0)))
            used_bits = uint32(used_bits | np.float32(logit).view(uint32))

        last, has_near_tie = zero, False
        r = 0  # Numba's `range` would count in 64 bits.
        # One round more shows whether the last pick is nearly tied with the element after it.
        while r < assume_int32(k + may_lose_bits):
            no_unroll()
            # The subtraction wraps round for the keys below `last`. So the largest difference
            # belongs to the largest of those, and no comparison with `last` is needed.
            gap, own_last = zero, uint32(last + lane_offset)
            for i in range(elements):
                gap = max(gap, uint32(keys[i] - own_last))
            key = uint32(last + max_of_row(gap))
            has_near_tie |= uint32(key ^ last) <= index_mask  # They differ only in the index.
            last = key
            if assume_int32((r ^ lane) & (lanes - 1)) == 0:  # r % lanes == lane
                picks[uint32(r) // uint32(lanes)] = int32(index_mask - (key & index_mask))
            r = assume_int32(r + 1)
        if may_lose_bits and max_of_warp(uint32(has_near_tie)):
            # A near tie is a true one, and rightly ordered, unless some logit has lost bits.
            return not max_of_warp(uint32(used_bits & index_mask))
        return True

    return rank


def _exact_ranker(config: KernelConfig) -> Callable[[Fragment, int, int, Picks], None]:
    """Return `rank(values, lane, k, picks)`, which fills `picks` by comparing whole logits."""
    lanes, elements = config.lanes_per_row, config.body_size
    index_of = _indexer(config)
    infinity = DTYPES[config.acc_dtype].type(np.inf)
    nothing = (-infinity, int32(MAX_SELECTION_LENGTH))

    @device
    def first_of(a: Candidate, b: Candidate, row: OptionValues) -> Candidate:
        return a if (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1])) else b

    first_of_row = warp_reduce(Reduction(nothing, first_of, is_symmetric=True), lanes)

    @device
    def rank(values: Fragment, lane: int, k: int, picks: Picks) -> None:
        last_logit, last_index = infinity, int32(-1)
        for r in range(k):
            no_unroll()
            best = nothing
            for i in range(elements - 1, -1, -1):  # Backwards, so that a tie goes to the first.
                logit, index = values[0, 0, i], int32(index_of(i, lane))
                logit = logit if logit == logit else infinity  # A NaN must be among the picks.
                is_unpicked = (logit < last_logit) | ((logit == last_logit) & (index > last_index))
                best = (logit, index) if is_unpicked & (logit >= best[0]) else best
            last_logit, last_index = first_of_row(best, None)
            entry, owner = udivmod(r, lanes)
            if owner == lane:
                picks[entry] = last_index

    return rank
