"""Which columns a block takes, and which elements of them each of its threads takes.

`strip_finder` gives a block its `Strip`, and `fold_viewer` gives a thread the `FoldView` of its
vectors in that strip. `element_viewer` makes a view of a single element.

Vectors are aligned in the *leading* operand: the result, or the last input if there is no result
for each element. If another operand is read in vectors but aligned differently, no vector may come
within a *margin* of the slab's start or end. `margin_of` says why. In other calls the margin is 0.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from ...._operations.interface import OptionValues
from ...._plan.config import VECTORS_PER_CACHE_LINE, KernelConfig, Params
from ...._support.dtypes import SIZES
from ...arch import assume_int32, assume_uint32, cuda, device, pdl_sync, udivmod, unroll
from ...columns import Columns
from ...io.fold import FoldView, divmod_by_slab_width, wrap_counter
from ...io.indexing import IDLE, fast_divmod32, index_arithmetic, offset_of, small_divmod
from ...io.row_options import row_options_reader


class Strip(NamedTuple):
    """The neighbouring columns that a block takes."""

    number: int  # Among the strips of the whole array.
    slab: int
    first_column: int  # Counted from the slab's first.
    width: int  # In columns. It is 0 for a block that has no strip left in the last wave.


def strip_finder(config: KernelConfig) -> Callable[[Params, int], Strip]:
    """Return `find_strip(params, wave)`. The wave is 0 unless the grid is cooperative."""
    is_flat = config.fold == "flat"
    in_waves = config.is_cooperative
    # A store can leave out a vector's first components or its last, but not both, so no strip may
    # be narrower than a vector. If a slab's last strip would be, it *borrows* columns from the one
    # before it. That happens only in a slab with ends, but one merge kernel serves all slabs.
    may_borrow = config.vectors_wrap or config.which_launch == "merge"

    @device
    def find_strip(params: Params, wave: int) -> Strip:
        fold = params.fold
        number = assume_uint32(wave * cuda.gridDim.x + cuda.blockIdx.x)
        slab, first_column, width = number, 0, int(fold.strip_width)
        if not is_flat:
            slab, number_in_slab = fast_divmod32(number, params.kept, 0)
            first_column = number_in_slab * assume_uint32(width)
            width = assume_int32(min(width, params.slab_width - first_column))
            if may_borrow:  # The slab's last strip grows to the left, and the one before shrinks.
                strips_after = assume_int32(params.kept.shape[0] - 1 - number_in_slab)
                first_column -= fold.borrowed_columns if strips_after == 0 else 0
                width += fold.borrowed_columns * (
                    1 if strips_after == 0 else -1 if strips_after == 1 else 0
                )
        if in_waves and number >= fold.strips:
            width = 0
        return Strip(number=number, slab=slab, first_column=first_column, width=width)

    return find_strip


def fold_viewer(config: KernelConfig) -> Callable[[Params, Strip], FoldView]:
    """Return `fold_view(params, strip)`, which gives the view of the calling thread's vectors.

    In a **flat** fold, the threads take consecutive vectors. They count from the last cache line
    boundary at or before the slab, so that each warp's access fills whole cache lines.

    In **strips**, each slab row of a lap gets `threads_across` threads. They take consecutive
    vectors, from the aligned one that has the strip's first element in that slab row.

    Either way, a thread whose first vector would start before the slab, or in its margin, takes all
    its vectors one lap later. It does so in every part, so its last vector may lie just past the
    part's last lap.

    The call waits for the stream's previous kernel, so nothing before it may access global memory.
    """
    vector_size = config.vector_size
    leading = config.operation.leading_operand
    itemsize = SIZES[config.dtypes[leading]]
    is_flat = config.fold == "flat"
    vectors_wrap = config.vectors_wrap
    in_waves = config.is_cooperative
    is_causal = config.operation.fusion.causal
    margin = margin_of(config)
    # The threads' vectors are counted from a multiple of this many elements.
    if is_flat:
        alignment = vector_size * VECTORS_PER_CACHE_LINE
    elif vectors_wrap:
        alignment = vector_size
    else:
        alignment = 1  # Without ends, every slab row of a strip starts with a whole vector.
    wraps = wrap_counter(config)
    origins_of = unroll(column_address, len(config.dtypes))
    wait_for_previous_kernel = pdl_sync(config.capability)
    read_options = _options_reader(config)
    narrow, clamp = index_arithmetic(config)

    @device
    def fold_view(params: Params, strip: Strip) -> FoldView:
        fold = params.fold
        slab_width = params.slab_width
        is_active = (cuda.threadIdx.x < fold.threads) & (strip.width > 0 if in_waves else True)
        # The strip's address, in elements. Its low bits say how the strip is aligned.
        start = udivmod(column_address(leading, params, strip, strip.first_column), itemsize)[0]

        # Find the `index` and the `column` at which the thread's first vector of part 0 starts.
        if is_flat:
            # Slots are laid out like the elements, so the slot is the vector's offset in the slab.
            slot = assume_int32(cuda.threadIdx.x * vector_size - (start & (alignment - 1)))
            slot = assume_int32(slot + (fold.threads * vector_size if slot < margin else 0))
            index, column = divmod_by_slab_width(params, slot)
            owned_begin, owned_end = 0, vector_size
        else:
            index, across = small_divmod(
                cuda.threadIdx.x, fold.threads_across, fold.across_reciprocal
            )
            # Component 0's column in the strip: negative if the vector starts to the left of that.
            strip_column = assume_int32(
                across * vector_size - ((start + index * slab_width) & (alignment - 1))
            )
            slot = index * fold.strip_width + strip_column
            owned_begin, owned_end = -strip_column, assume_int32(strip.width - strip_column)
            is_active &= owned_end > 0  # Otherwise its vectors lie wholly beyond the strip.
            column = strip.first_column + strip_column
            if vectors_wrap:
                # A vector that starts left of column 0 starts at the end of the slab row before.
                index, column = (index - 1, column + slab_width) if column < 0 else (index, column)
                index += fold.lap_length if index * slab_width + column < margin else 0

        # A vector must end inside the slab, and so must the margin after it. So a thread whose
        # vectors wrap into the next slab rows stops that many indices before the slab's last.
        overhang = wraps(params, column, vector_size + margin - 1)
        first_index = narrow(index + cuda.blockIdx.y * fold.part_length)
        reach = clamp(params.length - overhang - first_index, 0, fold.part_length)
        origins = origins_of(params, strip, column)
        valid_length = _valid_length(params, strip, column) if is_causal else 0

        wait_for_previous_kernel()
        return FoldView(
            origins=origins,
            options=read_options(params, strip, column, is_active),
            valid_length=valid_length,
            is_read=True,
            first_index=first_index,
            reach=assume_int32(reach) if is_active else 0,
            own_fragments=params.fragments,
            column=column,
            slot=assume_int32(slot),
            owned_begin=assume_int32(owned_begin),
            owned_end=assume_int32(owned_end) if is_active else 0,
            thread=IDLE,  # The row outputs are stored by the reduction, and not through this view.
            begin=0,
        )

    return fold_view


def _options_reader(config: KernelConfig) -> Callable[[Params, Strip, int, bool], OptionValues]:
    """Return `read(params, strip, column, is_active)`, for a vector that starts in `column`.

    For each component, it gives the options that have one value for that component's whole column,
    such as its temperature. An operation takes those as its argument `row`.
    """
    wraps = wrap_counter(config)
    origins_of = unroll(column_address, len(config.dtypes))
    read_options = row_options_reader(config.of_single_elements)

    @device
    def read_one(
        component: int, params: Params, strip: Strip, column: int, is_active: bool
    ) -> OptionValues:
        own_column = column + component - wraps(params, column, component) * params.slab_width
        return read_options(params, origins_of(params, strip, own_column), is_active)

    return Columns.of(config).collect(read_one)


@cache
def element_viewer(single: KernelConfig) -> Callable[[Params, Strip, int, int, bool], FoldView]:
    """Return `element_view(params, strip, strip_column, index, is_active)`.

    The view has one vector of one element, or none unless `is_active`. It is for the loaders and
    storers of `single`, a config's `of_single_elements`. Its `slot` is `strip_column`, the slot in
    which the reduction leaves the state of that whole column.
    """
    is_causal = single.operation.fusion.causal
    origins_of = unroll(column_address, len(single.dtypes))
    read_options = row_options_reader(single)

    @device
    def element_view(
        params: Params, strip: Strip, strip_column: int, index: int, is_active: bool
    ) -> FoldView:
        column = strip.first_column + strip_column
        origins = origins_of(params, strip, column)
        options = read_options(params, origins, is_active)
        valid_length = _valid_length(params, strip, column) if is_causal else 0
        elements = 1 if is_active else 0
        return FoldView(
            origins=origins,
            options=options,
            valid_length=valid_length,
            is_read=True,
            first_index=index,
            reach=elements,
            own_fragments=1,
            column=column,
            slot=strip_column,
            owned_begin=0,
            owned_end=elements,
            thread=0,
            begin=0,
        )

    return element_view


def margin_of(config: KernelConfig) -> int:
    """Return how many elements the slab must have on each side of a vector, for it to be loaded.

    A "shifted" operand is aligned differently from the leading one. Its vector is cut out of the
    two aligned vectors around it, and those must not reach outside the slab.
    """
    return config.vector_size if "shifted" in config.accesses else 0


@device
def column_address(operand: int, params: Params, strip: Strip, column: int) -> int:
    """Return the address of a column's first element, in one operand."""
    strides = params.kept.strides[operand]
    return params.addresses[operand] + _column_offset(params, strip, column, strides)


@device
def _valid_length(params: Params, strip: Strip, column: int) -> int:
    """Return how many of a column's elements a causal call sees."""
    return params.valid_length + _column_offset(params, strip, column, params.valid_length_growths)


@device
def _column_offset(params: Params, strip: Strip, column: int, strides: tuple[int, ...]) -> int:
    """Return the sum of a column's coordinates in the kept dimensions, each times its stride."""
    return column * strides[0] + offset_of(strip.slab, params.kept, strides, first=1)
