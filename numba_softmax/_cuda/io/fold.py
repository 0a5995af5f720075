"""Which elements of a slab a thread of the strided kernel works on. See `kernels/strided.py`."""

from functools import cache
from typing import NamedTuple

from ..._operations.interface import Function, OptionValues
from ..._plan.config import END_ELEMENTS, VECTORS_PER_CACHE_LINE, KernelConfig, Params
from ..._support.dtypes import SIZES
from ..arch import assume_int32, assume_uint32, cuda, device, is_below, pdl_sync, udivmod, unroll
from ..columns import Columns
from .indexing import IDLE, Origins, fast_divmod, offset_of, small_divmod
from .row_options import row_options_reader


class Strip(NamedTuple):
    """The columns that a block takes."""

    number: int
    slab: int
    first_column: int  # Within the slab.
    width: int  # It is 0 for a block that has no strip left in the last wave.


class FoldView(NamedTuple):
    """One thread's vectors. Slot 0 of the first lies at `first_index` along its column."""

    origins: Origins  # Of slot 0's column.
    options: OptionValues  # For each slot.
    valid_length: int
    is_read: bool
    first_index: int
    reach: int  # Its vectors lie less than this far beyond `first_index`.
    own_fragments: int
    column: int  # Slot 0's, within the slab.
    position: int  # Where slot 0's state goes: `step_length` rows lie there, in order.
    owned_begin: int  # The slots that are in the strip start here, which may be below 0,
    owned_end: int  # and end here, which may be past the last.
    thread: int  # These two are 0 in a view that may store row outputs.
    begin: int


def strip_finder(config: KernelConfig) -> Function:
    """Return `find_strip(params, wave)`."""
    is_flat = config.fold == "flat"
    in_waves = config.is_cooperative
    # One merge kernel serves the folds with ends and those without.
    may_have_ends = config.has_ends or config.which_launch == "merge"

    @device
    def find_strip(params: Params, wave: int) -> Strip:
        fold = params.fold
        number = assume_int32(wave * cuda.gridDim.x + cuda.blockIdx.x)
        slab, first_column, width = number, 0, int(fold.strip_width)
        if not is_flat:
            slab, in_slab = fast_divmod(number, params.kept, 0)
            first_column = assume_int32(in_slab) * width
            width = assume_int32(min(width, params.slab_width - first_column))
            if may_have_ends:  # The last strip may take some columns from the one before it.
                from_last = assume_int32(params.kept.shape[0] - 1 - in_slab)
                first_column -= fold.borrowed_columns if from_last == 0 else 0
                width += fold.borrowed_columns * (
                    1 if from_last == 0 else -1 if from_last == 1 else 0
                )
        if in_waves and number >= fold.strips:
            width = 0
        return Strip(number, slab, first_column, width)

    return find_strip


@device
def owns_slot(view: FoldView, e: int) -> bool:
    return is_below(view.owned_begin, e + 1) & is_below(e, view.owned_end)


@cache
def wrap_counter(config: KernelConfig) -> Function:
    """Return `wraps(params, column, e)`: how many rows slot `e` lies below slot 0, in `column`."""
    if not config.has_ends:
        return _never_wraps
    if config.fold == "flat":
        return device(lambda params, column, e: _divmod_by_width(params, column + e)[0])
    return device(lambda params, column, e: 1 if column + e >= params.slab_width else 0)


def fold_viewer(config: KernelConfig) -> Function:
    """Return `fold_view(params, strip)`, which waits for the stream's previous kernel."""
    vector_size = config.vector_size
    leading = config.operation.leading_operand
    itemsize = SIZES[config.dtypes[leading]]
    is_flat = config.fold == "flat"
    has_ends = config.has_ends
    in_waves = config.is_cooperative
    is_causal = config.operation.fusion.causal
    margin = _margin(config)
    # A flat fold starts early, so that each warp's access fills whole cache lines.
    alignment = vector_size * VECTORS_PER_CACHE_LINE if is_flat else vector_size if has_ends else 1
    wait_for_previous_kernel = pdl_sync(config.capability)
    origins_of = unroll(_column_address, len(config.dtypes))
    wraps = wrap_counter(config)
    read_options = row_options_reader(config.of_single_elements)

    @device
    def options_of_slot(e: int, params: Params, strip: Strip, column: int, is_on: bool) -> object:
        own_column = column + e - wraps(params, column, e) * params.slab_width
        return read_options(params, origins_of(params, strip, own_column), is_on)

    options_of_slots = Columns.of(config).collect(options_of_slot)

    @device
    def fold_view(params: Params, strip: Strip) -> FoldView:
        fold = params.fold
        width = params.slab_width
        is_on = (cuda.threadIdx.x < fold.threads) & (strip.width > 0 if in_waves else True)
        start = udivmod(_column_address(leading, params, strip, strip.first_column), itemsize)[0]
        if is_flat:
            position = assume_int32(cuda.threadIdx.x * vector_size - (start & (alignment - 1)))
            position = assume_int32(
                position + (fold.threads * vector_size if position < margin else 0)
            )
            index, column = _divmod_by_width(params, position)
            owned_begin, owned_end = 0, vector_size
        else:
            index, across = small_divmod(
                cuda.threadIdx.x, fold.threads_across, fold.across_reciprocal
            )
            offset = assume_int32(
                across * vector_size - ((start + index * width) & (alignment - 1))
            )
            position = index * fold.strip_width + offset
            owned_begin, owned_end = -offset, assume_int32(strip.width - offset)
            is_on &= owned_end > 0
            column = strip.first_column + offset
            if has_ends:
                index, column = (index - 1, column + width) if column < 0 else (index, column)
                index += fold.step_length if index * width + column < margin else 0

        # A vector must end, with its margin, inside the slab.
        overhang = wraps(params, column, vector_size + margin - 1)
        first_index = index + cuda.blockIdx.y * fold.part_length
        reach = max(min(fold.part_length, params.length - overhang - first_index), 0)
        origins = origins_of(params, strip, column)
        valid_length = _valid_length(params, strip, column) if is_causal else 0

        # The wait depends on this sum, which keeps the arithmetic above ahead of it.
        wait_for_previous_kernel(origins[leading] + first_index + reach)
        return FoldView(
            origins,
            options_of_slots(params, strip, column, is_on),
            valid_length,
            True,
            first_index,
            assume_int32(reach) if is_on else 0,
            params.fragments,
            column,
            assume_int32(position),
            assume_int32(owned_begin),
            assume_int32(owned_end) if is_on else 0,
            IDLE,
            0,
        )

    return fold_view


@cache
def element_viewer(single: KernelConfig) -> Function:
    """Return `view(params, strip, place, index, is_on)`, of one element of the strip's `place`-th
    column, for a config `of_single_elements`."""
    is_causal = single.operation.fusion.causal
    origins_of = unroll(_column_address, len(single.dtypes))
    read_options = row_options_reader(single)

    @device
    def view(params: Params, strip: Strip, place: int, index: int, is_on: bool) -> FoldView:
        column = strip.first_column + place
        origins = origins_of(params, strip, column)
        options = read_options(params, origins, is_on)
        valid_length = _valid_length(params, strip, column) if is_causal else 0
        count = 1 if is_on else 0
        return FoldView(
            origins,
            options,
            valid_length,
            True,
            index,
            count,
            1,
            column,
            place,
            0,
            count,
            0,
            0,
        )

    return view


@cache
def end_sizer(config: KernelConfig) -> Function:
    """Return `end_sizes(params, strip)`: the elements before the slab's vectors, and after them."""
    vector_size = config.vector_size
    leading = config.operation.leading_operand
    itemsize = SIZES[config.dtypes[leading]]
    margin = _margin(config)

    @device
    def end_sizes(params: Params, strip: Strip) -> tuple[int, int]:
        start = udivmod(_column_address(leading, params, strip, 0), itemsize)[0]
        end = start + params.length * params.slab_width
        return (-start & (vector_size - 1)) + margin, (end & (vector_size - 1)) + margin

    return end_sizes


def end_viewer(config: KernelConfig) -> Function:
    """Return `end_view(params, strip)`. Half a warp counts from each end of the slab."""
    end_sizes = end_sizer(config)
    element_view = element_viewer(config.of_single_elements)

    @device
    def end_view(params: Params, strip: Strip) -> FoldView:
        is_tail, distance = udivmod(cuda.threadIdx.x, END_ELEMENTS)
        head, tail = end_sizes(params, strip)
        index, column = _divmod_by_width(params, distance)
        if is_tail:
            index, column = params.length - 1 - index, params.slab_width - 1 - column
        place = column - strip.first_column
        is_on = (distance < (tail if is_tail else head)) & (place >= 0) & (place < strip.width)
        return element_view(params, strip, place, index, is_on)

    return end_view


def fold_locator(config: KernelConfig) -> Function:
    """As `vector_locator`."""
    vectors = config.vectors
    has_one_fragment = config.storage == "registers"  # In a loop, NVVM adds up strides by itself.
    last_slot = config.vector_size - 1
    is_causal = config.operation.fusion.causal

    @device
    def locate(params: Params, view: FoldView, fragment: int, v: int) -> tuple[int, bool, bool]:
        distance = (fragment * vectors + v) * params.fold.step_length
        index = view.first_index + (assume_uint32(distance) if has_one_fragment else distance)
        in_bounds = is_below(distance, view.reach)
        if is_causal:
            valid_length = view.valid_length + last_slot * params.valid_length_growths[0]
            return index, in_bounds, in_bounds & (index < valid_length)
        return index, in_bounds, in_bounds

    return locate


def _margin(config: KernelConfig) -> int:
    """A shifted load reaches into the vectors on either side, which must be in the slab too."""
    return config.vector_size if "shifted" in config.accesses else 0


@device
def _column_address(operand: int, params: Params, strip: Strip, column: int) -> int:
    return params.addresses[operand] + _offset(params, strip, column, params.kept.strides[operand])


@device
def _valid_length(params: Params, strip: Strip, column: int) -> int:
    return params.valid_length + _offset(params, strip, column, params.valid_length_growths)


@device
def _offset(params: Params, strip: Strip, column: int, strides: tuple[int, ...]) -> int:
    return column * strides[0] + offset_of(strip.slab, params.kept, strides, first=1)


@device
def _divmod_by_width(params: Params, number: int) -> tuple[int, int]:
    return small_divmod(number, params.slab_width, params.fold.width_reciprocal)


@device
def _never_wraps(params: Params, column: int, e: int) -> int:
    return 0
