"""The sweeps of a search: each thread goes over its elements, and the group all-reduces.

The rows of a search have no head and no tail.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..._operations.interface import Function, OptionValues, Real, Reduction
from ..._operations.search import Numbers, Window
from ..._plan.config import KernelConfig, Params, Scope
from ..._plan.table import NOTED_FRAGMENTS
from ..._support.dtypes import DTYPES
from ..arch import cast_like, device, opaque, zipped
from ..io.load import body_loader
from ..io.picks import picker
from ..io.view import Fragment, RowView, vector_locator
from .block import block_reduce
from .buffer import shared_buffers
from .cluster import cluster_reduce
from .warp import warp_reduce

_add = device(lambda a, b: a + b)
_max = device(lambda a, b: max(a, b))


class RowData(NamedTuple):
    """What one thread holds of the row. The four arrays are local ones."""

    params: Params
    view: RowView
    values: Fragment
    fragment_maxima: Any  # No logit of a fragment is higher. A sweep skips those that are too low.
    sweeps_done: Any  # One number, which tells each all-reduce whose turn it is among the buffers.
    picked: Any  # The logits that the search has picked.


def noted_fragments(config: KernelConfig) -> int:
    """Return the size of `fragment_maxima`. A streamed row's last entry is for all that follow."""
    return NOTED_FRAGMENTS if config.storage == "streamed" else 1


def fragment_keeper(config: KernelConfig) -> Function:
    """Return `load(data)`, which loads what stays in registers and fills `fragment_maxima`."""
    infinity = DTYPES[config.acc_dtype].type(np.inf)
    is_streamed = config.storage == "streamed"
    load_body = body_loader(config, "global")
    max_of = _fragment_max(config)

    @device
    def load(data: RowData) -> None:
        if is_streamed:  # The first sweep puts true maxima in all but the last entry.
            for fragment in range(min(data.view.own_fragments, NOTED_FRAGMENTS)):
                data.fragment_maxima[fragment] = infinity
        else:
            load_body(data.params, data.view, 0, data.values)
            data.fragment_maxima[0] = max_of(data.values)

    return load


@cache
def _fragment_max(config: KernelConfig) -> Function:
    neg_inf = DTYPES[config.acc_dtype].type(-np.inf)
    body_size = config.body_size

    @device
    def max_of(values: Fragment) -> Real:
        largest = neg_inf
        for i in range(body_size):
            largest = max(largest, values[0, 0, i])
        return largest

    return max_of


class GroupSweeper(NamedTuple):
    """The GPU's `Sweeper`."""

    config: KernelConfig

    def sums(self, identity: Numbers, terms: Function) -> Function:
        return _sweep(self.config, identity, terms, _add)

    def maxima(self, identity: Numbers, terms: Function) -> Function:
        return _sweep(self.config, identity, terms, _max)

    def picker(self) -> Function:
        return picker(self.config)


def _sweep(config: KernelConfig, identity: Numbers, terms: Function, merge: Function) -> Function:
    vectors = config.vectors
    vector_size = config.vector_size
    is_streamed = config.storage == "streamed"
    locate = vector_locator(config)
    load_body = body_loader(config, "global")
    max_of = _fragment_max(config)
    last_entry = noted_fragments(config) - 1
    as_state = cast_like(identity)
    merge_each = zipped(merge)
    # Otherwise a search's loop would start by taking every exponential and index, and keep them.
    fresh_logit = opaque(config.acc_dtype)
    fresh_index = opaque("int32")
    types = tuple(map(type, identity))
    all_reduce = _all_reducer(config.scope, config.lanes_per_row, identity, types, merge)

    @device
    def add_fragment(
        state: Numbers, data: RowData, fragment: int, question: Any, row: OptionValues
    ) -> Numbers:
        for v in range(vectors):
            index, in_bounds, _ = locate(data.params, data.view, fragment, v)
            first = fresh_index(np.int32(index if in_bounds else -vector_size))
            for e in range(vector_size):
                logit = fresh_logit(data.values[0, 0, v * vector_size + e])
                of_element = as_state(terms(logit, np.int32(first + e), question, row))
                state = as_state(merge_each(state, of_element))
        return state

    @device
    def sweep(data: RowData, window: Window, question: Any, row: OptionValues) -> Numbers:
        params = data.params
        view = data.view
        call_index = data.sweeps_done[0]
        data.sweeps_done[0] = call_index + 1
        state = identity
        for fragment in range(view.own_fragments if is_streamed else 1):
            if data.fragment_maxima[min(fragment, last_entry)] < window.floor:
                continue
            begin = locate(params, view, fragment, 0)[0]
            end = locate(params, view, fragment, vectors - 1)[0] + vector_size
            if (begin < window.end) & (end > window.begin):
                if is_streamed:
                    load_body(params, view, fragment, data.values)
                    if call_index == 0 and fragment < last_entry:
                        data.fragment_maxima[fragment] = max_of(data.values)
                state = add_fragment(state, data, fragment, question, row)
        return all_reduce(state, row, shared_buffers(params), call_index)

    return sweep


@cache  # Sweeps share the compiled function. `types` tells an integer 0 from a float one.
def _all_reducer(
    scope: Scope, lanes: int, identity: Numbers, types: tuple[type, ...], merge: Function
) -> Function:
    merge_each = zipped(merge)
    reduction = Reduction(identity, device(lambda a, b, row: merge_each(a, b)), is_symmetric=True)
    if scope != "warp":
        return cluster_reduce(reduction) if scope == "cluster" else block_reduce(reduction)
    reduce_warp = warp_reduce(reduction, lanes)
    return device(lambda state, row, buffers, call_index: reduce_warp(state, row))
