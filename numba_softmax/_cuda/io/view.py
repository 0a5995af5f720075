"""Which elements of a row a thread works on, and where in memory they are.

A kernel starts by making a *view* for each thread. Loaders and storers then turn that into the
indices of the thread's elements, with a *locator*, and those into addresses, with an *addresser*.

A row, or a block's part of one, has a *body* of aligned vectors, between an unaligned *head* and
*tail*. In the body, each warp takes one contiguous stretch, and its lanes take the vectors of that
stretch in turn. With two warps, and two vectors in a fragment:

    head | t0 .. t31 t0 .. t31 | t32 .. t63 t32 .. t63 | the threads' next fragments | tail

The head and the tail go to the first warp's lanes, an element at a time. Vectors are aligned in
the *leading* operand: the result, or the last input if there is no result for each element.

The tests of `skips_ignored_rows` (the losses), `"summaries"` (selection) and `follows_order`
(ragged groups) serve add-ons. They are here so that those kernels can share these functions, and
being constants, they cost other kernels nothing.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Protocol

from ..._operations.interface import Element, Function, OptionValues, Real
from ..._plan.config import VECTORS_PER_CACHE_LINE, WARP, KernelConfig, Params
from ..._plan.table import TARGET_PREFETCH_ROWS
from ..._support.dtypes import SIZES
from ..arch import (
    assume_int32,
    assume_uint32,
    call_each,
    cuda,
    device,
    opaque,
    pdl_sync,
    prefetch,
    reader,
    udivmod,
    unroll,
)
from .fold import fold_locator, wrap_counter
from .indexing import IDLE, Origins, index_arithmetic, offset_of, row_address
from .row_options import row_options_reader


class Fragment(Protocol):
    """The elements that a thread holds, as `values[k, column, i]`.

    That is number `k` of the `i`-th element of a column. An element has several numbers if the
    operation has several inputs, and a thread has several columns only in the strided kernel.
    It is a local array whose indices are all constants after unrolling, so it lives in registers.
    """

    def __getitem__(self, index: tuple[int, int, int], /) -> Real: ...

    def __setitem__(self, index: tuple[int, int, int], value: Real, /) -> None: ...


class View(Protocol):
    """The fields that a `RowView` shares with the strided kernel's `FoldView`.

    Loaders and storers leave the other fields to the locators and addressers, and so serve both
    kinds of view. `RowView` says what each field means.
    """

    @property
    def origins(self) -> Origins: ...
    @property
    def options(self) -> OptionValues: ...
    @property
    def is_read(self) -> bool: ...
    @property
    def own_fragments(self) -> int: ...
    @property
    def thread(self) -> int: ...
    @property
    def begin(self) -> int: ...


class RowView(NamedTuple):
    """One thread's place in its block's part of a row. Indices count elements along the row."""

    origins: Origins
    options: OptionValues  # The row's options. With several columns, a tuple of those.
    # In a causal call, how many of the row's first elements are not hidden. With several columns,
    # it is that of the first.
    valid_length: int
    is_read: bool  # False if the row's target is ignored. Its elements are then all padding.
    begin: int  # The index of the part's first element.
    body_begin: int  # The index at which the part's first whole vector starts.
    end: int  # The index past the part's last element.
    body_vectors: int  # How many whole vectors the part has.
    # The number of this thread's first vector in the body. It is negative for a few threads if the
    # body starts in the middle of a cache line, and they then skip that vector.
    first_vector: int
    stride: int  # The distance, in vectors, from one of this thread's fragments to its next.
    own_fragments: int  # How many fragments this thread takes, one after another.
    thread: int  # Its number among the block's threads for this row, or IDLE if it has no row.


class RowViewer(Protocol):
    def __call__(self, params: Params, row: int, part: int, thread: int) -> RowView:
        """Return the view of the `thread`-th of the threads that share one `part` of a `row`.

        A thread past the last row gets an empty view, so that it can still take part in reductions.
        The call waits for the stream's previous kernel: nothing before it may access global memory.
        """


class VectorLocator(Protocol):
    def __call__(
        self, params: Params, view: Any, fragment: int, v: int, /
    ) -> tuple[int, bool, bool]:
        """Return `(index, in_bounds, is_loaded)` for vector `v` of one of a thread's fragments.

        `index` is that of the vector's first element, and `in_bounds` says whether the row has the
        vector. `is_loaded` is also false if its inputs are not needed: in an ignored row, or if the
        whole vector is past a causal call's valid length. Its results must be stored all the same.
        """


class HeadTailLocator(Protocol):
    def __call__(self, view: RowView, i: int, /) -> tuple[int, bool]:
        """Return `(index, in_bounds)` for the thread's `i`-th element of the head and the tail."""


class Addresser(Protocol):
    def __call__(self, params: Params, view: Any, index: int, e: int, /) -> int:
        """Return the address in one operand of element `e` of the vector at `index`.

        If the operand is accessed in whole vectors along a row, `e` must be 0.
        """


def row_viewer(config: KernelConfig) -> RowViewer:
    lanes = config.lanes_per_row
    vectors = config.vectors
    vector_length = config.vector_length
    leading = config.operation.leading_operand
    itemsize = SIZES[config.dtypes[leading]]
    in_warp = config.scope == "warp"
    has_parts = config.scope in ("cluster", "grid") or config.storage == "summaries"
    has_head_and_tail = config.head_tail_size > 0
    is_causal = config.operation.fusion.causal
    skips_ignored = config.skips_ignored_rows
    stores_elements = not config.operation.is_read_only
    # A "shifted" operand is aligned differently from the leading one. Its load reads the two
    # aligned vectors around its elements, and those must be in the row too. So the head and the
    # tail then each take a vector's worth of elements more.
    margin = vector_length if "shifted" in config.accesses else 0
    row_addresses = unroll(row_address, len(config.dtypes))
    wait_for_previous_kernel = pdl_sync(config.capability)
    read_options = row_options_reader(config)
    prefetch_later_target = _target_prefetcher(config)
    narrow, clamp = index_arithmetic(config)

    @device
    def row_view(params: Params, row: int, part: int, thread: int) -> RowView:
        thread = assume_uint32(thread)
        warps = 1 if in_warp else udivmod(assume_uint32(cuda.blockDim.x), WARP)[0]
        warp, lane = udivmod(thread, lanes)
        origins = row_addresses(params, row if in_warp else assume_uint32(row))
        begin = narrow(part * params.part_length) if has_parts else 0
        size = narrow(params.length)  # The elements in this part.
        if has_parts:
            size = clamp(size - begin, 0, params.part_length)

        has_row = row < params.rows if in_warp else True
        if not has_row:
            size = 0
            thread = IDLE

        head = 0
        first_vector = warp * vectors * lanes + lane
        if has_head_and_tail:
            # The head reaches to the first aligned vector of the leading operand.
            address_in_elements = udivmod(origins[leading], itemsize)[0] + begin
            head = clamp(size, 0, (-address_in_elements & (vector_length - 1)) + margin)
            if not in_warp:
                # Count the vectors from the start of the cache line in which the body begins, so
                # that each warp's access covers whole cache lines.
                address_in_vectors = udivmod(address_in_elements + head, vector_length)[0]
                first_vector -= address_in_vectors & (VECTORS_PER_CACHE_LINE - 1)
        in_body = clamp(size - head - margin, 0, size) if margin else narrow(size - head)
        body_vectors = narrow(udivmod(in_body, vector_length)[0])
        stride = warps * lanes * vectors
        # The last round of fragments may have no vector left for this thread.
        skips_last = narrow(first_vector + (params.fragments - 1) * stride) >= body_vectors
        own_fragments = narrow(params.fragments - skips_last)
        valid_length = valid_length_of(params, row) if is_causal else 0

        wait_for_previous_kernel()
        options = read_options(params, origins, has_row)
        is_read = True
        if skips_ignored:
            prefetch_later_target(params, row, thread)
            is_read = options.targets != options.ignore_index
            # A row that is neither read nor written needs no loop over its fragments.
            own_fragments = own_fragments if is_read | stores_elements else 0
        return RowView(
            origins=origins,
            options=options,
            valid_length=valid_length,
            is_read=is_read,
            begin=begin,
            body_begin=narrow(begin + head),
            end=narrow(begin + size),
            body_vectors=body_vectors,
            first_vector=first_vector,
            stride=stride,
            own_fragments=own_fragments,
            thread=thread,
        )

    return row_view


def _target_prefetcher(config: KernelConfig) -> Callable[[Params, int, int], None]:
    """Return the function that brings the target of a later block's row into the L2 cache.

    A block that may skip its row has to wait for its target before it loads anything else. Its life
    is short, so a wait for the GPU's memory would be a large share of it.
    """
    operands = config.operation.operands
    if config.scope != "block" or config.is_columns or "targets" not in operands:
        return call_each([])
    operand = operands.index("targets")

    @device
    def prefetch_later_target(params: Params, row: int, thread: int) -> None:
        later = row + TARGET_PREFETCH_ROWS
        prefetch(row_address(operand, params, later), (thread == 0) & (later < params.rows))

    return prefetch_later_target


@device
def valid_length_of(params: Params, row: int) -> int:
    """Return how many of a row's elements a causal call sees."""
    return params.valid_length + offset_of(row, params.kept, params.valid_length_growths)


@cache
def vector_locator(config: KernelConfig) -> VectorLocator:
    if config.fold:
        return fold_locator(config)
    lanes = config.lanes_per_row
    vectors = config.vectors
    vector_length = config.vector_length
    last_column = config.columns_per_thread - 1
    starts_early = config.head_tail_size > 0 and config.scope != "warp"
    is_causal = config.operation.fusion.causal
    skips_ignored = config.skips_ignored_rows
    narrow, _ = index_arithmetic(config)

    @device
    def locate(params: Params, view: RowView, fragment: int, v: int) -> tuple[int, bool, bool]:
        first = narrow(view.first_vector + fragment * view.stride)
        # With `opaque`, the vectors' addresses stay one register plus a constant each.
        index = narrow(opaque(view.body_begin + first * vector_length)) + v * lanes * vector_length
        vectors_left = narrow(view.body_vectors - first)
        in_bounds = v * lanes < assume_int32(min(vectors_left, vectors * lanes))
        if starts_early:
            in_bounds &= (v > 0) | (first >= 0)
        if is_causal:  # Of a thread's columns, the last sees the most.
            valid_length = view.valid_length + last_column * params.valid_length_growths[0]
            return index, in_bounds, in_bounds & (index < valid_length)
        is_loaded = in_bounds & view.is_read if skips_ignored else in_bounds
        return index, in_bounds, is_loaded

    return locate


@cache
def head_tail_locator(config: KernelConfig) -> HeadTailLocator:
    lanes = config.lanes_per_row
    vector_length = config.vector_length
    narrow, _ = index_arithmetic(config)

    @device
    def locate(view: RowView, i: int) -> tuple[int, bool]:
        # The head and the tail are counted as one sequence, which jumps over the body.
        index = narrow(view.begin + i * lanes + view.thread)
        jump = view.body_vectors * vector_length if index >= view.body_begin else 0
        index = narrow(index + jump)
        return index, (index < view.end) & (view.thread < lanes)

    return locate


@cache
def element_addresser(config: KernelConfig, operand: int) -> Addresser:
    if config.operation.follows_order(config.operation.operands[operand]):
        return _ordered_addresser(config, operand)
    itemsize = SIZES[config.dtypes[operand]]
    is_columns = config.is_columns
    is_contiguous = (
        not is_columns and config.reduced_rank == 1 and config.accesses[operand] != "scalar"
    )
    is_from_first_index = bool(config.fold) and config.reduced_rank == 1
    may_wrap = config.vectors_wrap and config.accesses[operand] == "scalar"
    wraps = wrap_counter(config)

    @device
    def address(params: Params, view: Any, index: int, e: int) -> int:
        origin = view.origins[operand]
        if is_contiguous:  # With a constant stride, a thread's accesses share an address register.
            return origin + index * itemsize
        strides = params.reduced.strides[operand]
        if not is_columns:
            return origin + offset_of(index + e, params.reduced, strides)
        if is_from_first_index:
            # In a fold, the first vector's address is computed once. Each of the others adds its
            # distance from that one, which fits 32 bits and so is cheap to multiply.
            origin = opaque(origin + view.first_index * strides[0])
            index -= view.first_index
        if may_wrap:  # Past the slab's last column, a vector goes on at column 0 of the next index.
            times_wrapped = wraps(params, view.column, e)
            index += times_wrapped
            e -= times_wrapped * params.slab_width
        return (
            origin + e * params.kept.strides[operand][0] + offset_of(index, params.reduced, strides)
        )

    return address


def _ordered_addresser(config: KernelConfig, operand: int) -> Addresser:
    """For segments that are not sorted, where the operand `order` says where each element is."""
    order = config.operation.operands.index("order")
    read = reader("global", config.dtypes[order], 1, "int64")

    @device
    def address(params: Params, view: RowView, index: int, e: int) -> int:
        at = view.origins[order] + index * params.reduced.strides[order][0]
        position = min(max(read(at, index < view.end)[0], 0), params.length - 1)
        return view.origins[operand] + position * params.reduced.strides[operand][0]

    return address


def element_getter(config: KernelConfig) -> Callable[[Fragment, int, int], Element]:
    """Return `element_at(values, column, i)`, which gives an element's numbers as a tuple."""
    return _element_getter(config.operation.sizes.element)


@cache
def _element_getter(element_size: int) -> Function:
    return unroll(device(lambda k, values, column, i: values[k, column, i]), element_size)
