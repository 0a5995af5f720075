"""From a thread's fragment and the row stats to results in memory.

An operation can have two kinds of result. Its `output` gives one for each element, as softmax does,
and each thread stores those of its own elements. Its *row outputs* have one value for a whole row,
as logsumexp does, and the row's first thread stores them.

A storer for something that the operation lacks is `call_each([])`, which does nothing. As in
`load.py`, `v` numbers a fragment's vectors, and `e` a vector's elements.
"""

from typing import Any, Protocol

from ..._operations.interface import (
    Element,
    ElementFunction,
    Function,
    OptionValues,
    Prepare,
    Real,
    RowStats,
)
from ..._plan.config import KernelConfig, Params
from ..arch import call_each, choose, device, partial_writer, reader, udivmod, unroll, writer
from ..columns import Columns
from ..operation import operation_for
from .element_options import entries_reader
from .load import EVICT_FIRST
from .view import (
    Fragment,
    RowView,
    View,
    element_addresser,
    element_getter,
    head_tail_locator,
    vector_locator,
)


class Storer(Protocol):
    def __call__(self, params: Params, view: View, values: Fragment, stats: RowStats, /) -> None:
        """Compute the results of the thread's `values` from the row stats, and store them."""


class BodyStorer(Protocol):
    def __call__(
        self, params: Params, view: View, fragment: int, values: Fragment, stats: RowStats, /
    ) -> None:
        """Store the results of the whole vectors of the thread's `fragment`-th fragment."""


class RowOutputStorer(Protocol):
    def __call__(self, params: Params, view: View, stats: RowStats, /) -> None:
        """Store the outputs that have one value for the whole row, such as its log-sum-exp.

        Every thread of the row may call it. Only the first thread of the first part stores.
        """


def row_storer(config: KernelConfig) -> Storer:
    """Return the storer of all of a thread's results, for a thread that has only one fragment."""
    store_body = body_storer(config)
    store_head_and_tail = head_tail_storer(config)
    store_row_outputs = row_output_storer(config)

    @device
    def store(params: Params, view: View, values: Fragment, stats: RowStats) -> None:
        store_body(params, view, 0, values, stats)
        store_head_and_tail(params, view, values, stats)
        store_row_outputs(params, view, stats)

    return store


def body_storer(config: KernelConfig) -> BodyStorer:
    output = operation_for(config).output
    if output is None:
        return call_each([])
    output_function = output.function
    vector_length = config.vector_length
    columns_per_thread = config.columns_per_thread
    of_column = Columns.of(config).getter
    element_at = element_getter(config)
    locate = vector_locator(config)
    address = element_addresser(config, config.operation.out_index)
    read_entries = entries_reader(config, output, config.vector_size)
    write = _vector_writer(config)

    @device
    def result(
        e: int,
        v: int,
        values: Fragment,
        stats: RowStats,
        entries: tuple[OptionValues, ...],
        options: OptionValues,
    ) -> Real:
        i, column = udivmod(e, columns_per_thread)
        element = element_at(values, column, v * vector_length + i)
        row_options = of_column(options, column)
        return output_function(element, of_column(stats, column), entries[e], row_options)

    results = unroll(result, config.vector_size)

    @device
    def store(
        v: int, params: Params, view: View, fragment: int, values: Fragment, stats: RowStats
    ) -> None:
        index, in_bounds, _ = locate(params, view, fragment, v)
        entries = read_entries(params, view, index, 0, in_bounds & view.is_read)
        to = address(params, view, index, 0)
        write(params, view, to, in_bounds, results(v, values, stats, entries, view.options))

    return unroll(store, config.vectors)


def head_tail_storer(config: KernelConfig) -> Storer:
    """Return the storer of the results of the row's head and tail."""
    output = operation_for(config).output
    if output is None:
        return call_each([])
    output_function = output.function
    body_size = config.body_size
    element_at = element_getter(config)
    locate = head_tail_locator(config)
    address = element_addresser(config, config.operation.out_index)
    read_entries = entries_reader(config, output, 1)
    write = _result_writer(config, 1)

    @device
    def store(i: int, params: Params, view: RowView, values: Fragment, stats: RowStats) -> None:
        index, in_bounds = locate(view, i)
        entry = read_entries(params, view, index, 0, in_bounds & view.is_read)[0]
        result = output_function(element_at(values, 0, body_size + i), stats, entry, view.options)
        write(address(params, view, index, 0), in_bounds, (result,))

    return unroll(store, config.head_tail_size)


def row_output_storer(config: KernelConfig) -> RowOutputStorer:
    if not config.operation.row_outputs:
        return call_each([])
    prepare_target = operation_for(config).prepare_target
    load_target = _target_loader(config, prepare_target) if prepare_target else _no_target
    load_targets = unroll(load_target, config.columns_per_thread)
    storers = [_one_row_output_storer(config, name) for name in config.operation.row_outputs]
    store_each = call_each([unroll(store, config.columns_per_thread) for store in storers])

    @device
    def store(params: Params, view: View, stats: RowStats) -> None:
        # This is a branch, and not a predicate on the store, so that the other warps also skip the
        # arithmetic, such as a logarithm.
        if (view.thread == 0) & (view.begin == 0):
            store_each(params, view, stats, load_targets(params, view))

    return store


def _vector_writer(config: KernelConfig) -> Function:
    """Return `write(params, view, to, in_bounds, results)`, which stores one vector's results.

    A vector is stored whole, with two exceptions. In a batch-invariant call it may be unaligned,
    and then goes by elements. In the strided kernel it may reach out of its block's strip, and then
    only the components inside the strip are stored.
    """
    vector_size = config.vector_size
    out_index = config.operation.out_index
    is_unaligned = config.accesses[out_index] == "scalar" and vector_size > 1
    may_leave_strip = config.vectors_wrap and config.fold == "strips"
    write_part = _result_writer(config, vector_size, partial_writer)
    write_whole = _result_writer(config, vector_size)
    write_one = _result_writer(config, 1)

    @device
    def write_vector(
        params: Params, view: Any, to: int, in_bounds: bool, results: tuple[Real, ...]
    ) -> None:
        if is_unaligned:
            for e in range(vector_size):
                write_one(to + e * params.reduced.strides[out_index][0], in_bounds, (results[e],))
        elif may_leave_strip:
            owned = min(view.owned_end, vector_size) - max(view.owned_begin, 0)
            owns_the_last = view.owned_begin > 0  # Otherwise it owns the first components.
            write_part(to, in_bounds, results, owned, owns_the_last)
        else:
            write_whole(to, in_bounds, results)

    return write_vector


def _result_writer(config: KernelConfig, count: int, make: Function = writer) -> Function:
    """Return the writer of `count` results. `make` is `writer` or `partial_writer`."""
    # If the row is read twice, results must not push it out of the cache before the second read.
    reads_twice = config.storage in ("streamed", "partly_shared")
    space = EVICT_FIRST if reads_twice else config.memory_space
    dtype = config.dtypes[config.operation.out_index]
    return make(space, dtype, count, config.acc_dtype, config.capability)


def _one_row_output_storer(config: KernelConfig, name: str) -> Function:
    """Return the function that computes and stores the row output `name` for one column."""
    operand = config.operation.operands.index(name)
    row_output = operation_for(config).row_outputs[name]
    of_column = Columns.of(config).getter
    value_dtype = "int64" if config.operation.holds_indices(name) else config.acc_dtype
    write = writer("global", config.dtypes[operand], 1, value_dtype, config.capability)

    @device
    def store(
        column: int, params: Params, view: View, stats: RowStats, targets: tuple[Element, ...]
    ) -> None:
        row_options = of_column(view.options, column)
        value = row_output(of_column(stats, column), choose(targets, column), row_options)
        write(view.origins[operand] + column * params.kept.strides[operand][0], True, (value,))

    return store


def _target_loader(config: KernelConfig, prepare: ElementFunction[Prepare]) -> Function:
    """Return the function that loads the element at a row's target, if that is in range.

    The thread that stores a loss needs that element. It is usually in another thread's registers,
    so it is loaded again.
    """
    prepare_function = prepare.function
    address = element_addresser(config, 0)
    of_column = Columns.of(config).getter
    read_entries = entries_reader(config, prepare, 1)
    read = reader(config.memory_space, config.dtypes[0], 1, config.acc_dtype)

    @device
    def load_target(column: int, params: Params, view: View) -> Element:
        row_options = of_column(view.options, column)
        index = int(row_options.targets)
        in_bounds = (index >= 0) & (index < params.length) & view.is_read
        x = read(address(params, view, index, column), in_bounds)[0]
        entry = read_entries(params, view, index, column, in_bounds)[0]
        return prepare_function(x, in_bounds, entry, row_options)

    return load_target


@device
def _no_target(column: int, params: Params, view: View) -> Element:
    # An operation without targets ignores this. It is not an empty tuple, because Numba cannot
    # write line information for a tuple of those.
    return (0,)
