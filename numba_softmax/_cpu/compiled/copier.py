"""The copier: the unit behind `../copy.py`. Each task is a block of the first two dimensions."""

from ..workspace import CopyHeader, CopyLoop
from .driver_loop import DATA_POINTER, load_int64
from .intrinsics import call_c, record_viewer

header_at = record_viewer(CopyHeader._fields)
loop_at = record_viewer(CopyLoop._fields)
HEADER_BYTES = 8 * len(CopyHeader._fields)
LOOP_BYTES = 8 * len(CopyLoop._fields)


def copier(workspace: int, first: int, end: int) -> None:
    header = header_at(workspace)
    inner = loop_at(workspace + HEADER_BYTES)
    outer = loop_at(workspace + HEADER_BYTES + LOOP_BYTES)
    for task in range(first, end):
        target = load_int64(header.target + DATA_POINTER, 0)
        source = load_int64(header.source + DATA_POINTER, 0)
        # Split the task's number into an index for each dimension, and move to that block.
        rest = task
        elements = rows = 0
        for k in range(header.dimensions):
            loop = loop_at(workspace + HEADER_BYTES + k * LOOP_BYTES)
            rest, block = divmod(rest, (loop.size + loop.block_length - 1) // loop.block_length)
            begin = block * loop.block_length
            target += begin * loop.target_stride
            source += begin * loop.source_stride
            count = min(loop.block_length, loop.size - begin)
            elements = count if k == 0 else elements
            rows = count if k == 1 else rows

        if header.memmove:
            for row in range(rows):
                places = target + row * outer.target_stride, source + row * outer.source_stride
                call_c(header.memmove, (*places, elements * inner.source_stride))
        else:
            of_source = source, outer.source_stride, inner.source_stride
            of_target = target, outer.target_stride, inner.target_stride
            call_c(header.converter, (*of_source, *of_target, rows, elements))
