"""Writing NaN where a ragged call's offsets do not go from 0 to the length of the axis.

On the host that is an error, but on a GPU a check would have to wait. It happens when `groups_of`
is given an id outside its `count`, which sorts before the first segment or after the last.
"""

import math

from ..._operations.interface import Function
from ..._plan.config import KernelConfig, Params
from ..._support.dtypes import DTYPES
from ..arch import device, no_unroll, reader, udivmod, writer
from .segments import Part, offset_reader


def uncovered_spoiler(config: KernelConfig) -> Function:
    """Return `spoil(params, part, first, end, lane)`, which a whole warp calls.

    `first` and `end` bound the numbers of the segments that start in the part. The call returns
    whether it has written all the results of those segments.

    Where each element has a result, only the elements in no segment get NaN. Where each segment has
    one, they all get NaN, since any of them may be the one that lacks an element.
    """
    per_row = config.operation.per_row
    threads_across = config.threads_across
    read_offset = offset_reader(config, clamped=False)
    write_nans = _nan_writer(config)

    @device
    def spoil(params: Params, part: Part, first: int, end: int, lane: int) -> bool:
        covered_begin = read_offset(params, 0, True)
        covered_end = read_offset(params, params.segments, True)
        if (covered_begin == 0) & (covered_end == params.length):
            return False
        along = udivmod(lane, threads_across)[0]
        if per_row:
            write_nans(params, part, first + along, end, 0, 0)
        else:
            part_end = min(part.end, params.length)
            write_nans(params, part, part.begin + along, part_end, covered_begin, covered_end)
        return per_row

    return spoil


def _nan_writer(config: KernelConfig) -> Function:
    """Return `write_nans(params, part, index, end, skip_begin, skip_end)`, for one lane's row."""
    operation = config.operation
    out = operation.out_index
    lanes = config.lanes_per_row
    nan = DTYPES[config.acc_dtype].type(math.nan)
    write = writer("global", config.dtypes[out], 1, config.acc_dtype, config.capability)
    position_of = _position_reader(config)

    @device
    def write_nans(
        params: Params, part: Part, index: int, end: int, skip_begin: int, skip_end: int
    ) -> None:
        while index < end:
            no_unroll()
            offset = position_of(params, index) * params.reduced.strides[out][0]
            is_skipped = (skip_begin <= index) & (index < skip_end)
            write(part.origins[out] + offset, part.has_row & (not is_skipped), (nan,))
            index += lanes

    return write_nans


def _position_reader(config: KernelConfig) -> Function:
    """Return `position_of(params, index)`: where along the axis the result of `index` lies."""
    if not config.operation.follows_order("out"):
        return device(lambda params, index: index)
    order = config.operation.operands.index("order")
    read = reader("global", config.dtypes[order], 1, "int64")

    @device
    def position_of(params: Params, index: int) -> int:
        address = params.addresses[order] + index * params.reduced.strides[order][0]
        return int(min(max(read(address, True)[0], 0), params.length - 1))

    return position_of
