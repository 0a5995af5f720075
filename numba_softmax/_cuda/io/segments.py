"""Finding a warp's span and its segments from the offsets, and accessing their elements.

Every offset is clamped to the axis as it is read, so that wrong ones cannot lead out of bounds.
"""

from functools import cache
from typing import NamedTuple

from ..._operations.interface import Element, Function, OptionValues, Real, State
from ..._plan.config import SLOTS_PER_SPAN, KernelConfig, Params
from ..arch import call_each, device, reader, udivmod, unroll, writer
from ..operation import operation_for
from .element_options import entries_reader
from .indexing import Origins, element_addresser, row_address
from .row_options import row_options_reader


class SpanView(NamedTuple):
    """One lane's place in its warp's span."""

    origins: Origins
    has_row: bool  # Not if it lies beside the last row. It then only takes part in shuffles.
    along: int  # Its number among the lanes of its row.
    span: int
    begin: int  # The span's first index,
    end: int  # and the one past its last.
    first_segment: int  # Likewise for the numbers of the segments that start in it.
    end_segment: int
    slots: int  # The address of those of all the spans along the warp's rows.


class Segment(NamedTuple):
    number: int
    begin: int
    end: int
    options: OptionValues  # The operation's `row`.


def span_viewer(config: KernelConfig) -> Function:
    """Return `span_view(params, warp, lane)`. Neighbouring warps take neighbouring rows."""
    threads_across = config.threads_across
    bytes_per_span = SLOTS_PER_SPAN * config.slot_bytes
    row_addresses = unroll(row_address, len(config.dtypes))
    read_offset = _offset_reader(config)

    @device
    def first_segment_from(params: Params, index: int) -> int:
        low = 0
        high = params.segments
        while low < high:
            middle = (low + high) >> 1
            if read_offset(params, middle) < index:
                low = middle + 1
            else:
                high = middle
        return low

    @device
    def span_view(params: Params, warp: int, lane: int) -> SpanView:
        warps_across = udivmod(params.rows + threads_across - 1, threads_across)[0]
        span, warp_across = udivmod(warp, warps_across)
        along, across = udivmod(lane, threads_across)
        row = warp_across * threads_across + across
        begin = span * params.part_length
        end = begin + params.part_length
        return SpanView(
            row_addresses(params, row),
            row < params.rows,
            along,
            span,
            begin,
            end,
            first_segment_from(params, begin),
            first_segment_from(params, end),
            params.scratch + warp_across * params.parts * bytes_per_span,
        )

    return span_view


@cache
def segment_finder(config: KernelConfig) -> Function:
    """Return `find_segment(params, view, number)`."""
    read_offset = _offset_reader(config)
    read_options = row_options_reader(config)
    origins_of_segment = unroll(_origin_of_segment, len(config.dtypes))

    @device
    def find_segment(params: Params, view: SpanView, number: int) -> Segment:
        options = read_options(params, origins_of_segment(params, view, number), view.has_row)
        return Segment(
            number, read_offset(params, number), read_offset(params, number + 1), options
        )

    return find_segment


@cache
def element_reader(config: KernelConfig) -> Function:
    """Return `read(params, view, index, options)`, which gives one element."""
    inputs = range(len(config.operation.inputs))
    read_inputs = call_each([_input_reader(config, operand) for operand in inputs])
    prepare = operation_for(config).prepare
    if prepare is None:
        return device(lambda params, view, index, options: read_inputs(params, view, index))
    prepare_function = prepare.function
    read_entries = entries_reader(config, prepare, 1)

    @device
    def read(params: Params, view: SpanView, index: int, options: OptionValues) -> Element:
        entry = read_entries(params, view, index, 0, True)[0]
        return prepare_function(read_inputs(params, view, index)[0], True, entry, options)

    return read


@cache
def segment_storer(config: KernelConfig) -> Function:
    """Return `store(params, view, segment, its state, begin, end, step, is_leader)`.

    It stores the results of a range of indices. A segment's only result is its leader's job.
    """
    op = operation_for(config)
    finalize = op.finalize
    out_index = config.operation.out_index
    address = element_addresser(config, out_index)
    write = writer("global", config.dtypes[out_index], 1, config.acc_dtype, config.capability)
    read_element = element_reader(config)
    per_element = op.output is not None
    result = op.output.function if op.output else op.row_outputs["out"]
    read_entries = entries_reader(config, op.output, 1) if op.output else call_each([])

    @device
    def store(
        params: Params,
        view: SpanView,
        segment: Segment,
        state: State,
        begin: int,
        end: int,
        step: int,
        is_leader: bool,
    ) -> None:
        options = segment.options
        stats = finalize(state, state, options)
        if per_element:
            index = begin
            while view.has_row & (index < end):
                element = read_element(params, view, index, options)
                value = result(
                    element, stats, read_entries(params, view, index, 0, True)[0], options
                )
                write(address(params, view.origins, index, 0), True, (value,))
                index += step
        elif view.has_row & is_leader:
            value = result(stats, None, options)
            write(address(params, view.origins, segment.number, 0), True, (value,))

    return store


@device
def _origin_of_segment(operand: int, params: Params, view: SpanView, number: int) -> int:
    """An option with one value for the whole axis has a stride of 0 along it."""
    return view.origins[operand] + number * params.reduced.strides[operand][0]


@cache
def _offset_reader(config: KernelConfig) -> Function:
    operand = config.operation.operands.index("offsets")
    read = reader("global", config.dtypes[operand], 1, "float64")

    @device
    def read_offset(params: Params, number: int) -> int:
        address = params.addresses[operand] + number * params.reduced.strides[operand][0]
        return int(min(max(read(address, True)[0], 0.0), float(params.length)))

    return read_offset


def _input_reader(config: KernelConfig, operand: int) -> Function:
    address = element_addresser(config, operand)
    read = reader("global", config.dtypes[operand], 1, config.acc_dtype)

    @device
    def read_input(params: Params, view: SpanView, index: int) -> Real:
        return read(address(params, view.origins, index, 0), True)[0]

    return read_input
