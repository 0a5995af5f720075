"""Rows that span chunks: one pass summarises their pieces, and a second writes the result."""

import math
from collections.abc import Callable

import numpy as np

from .._operations import OPERATIONS, Fusion
from .._operations.pieces import SUMMARY
from .chunks import Chunks
from .work import Work, cut

Pass = Callable[[Callable[[int], Work]], None]  # Computes the work that it is given for each chunk.


def run(work: Work, chunks: Chunks, each_chunk: Pass) -> None:
    """The summaries are few, so the CPU merges them, and makes any results for whole rows."""
    operation, fusion, slot = OPERATIONS[work.operation], work.fusion, work.inputs
    names, options = SUMMARY[: operation.summary_size(fusion)], slot + 1 + len(fusion.arrays)
    rows = [1 if axis in work.axes else size for axis, size in enumerate(work.shape)]
    parts = [chunks.counts[axis] for axis in work.axes]
    board = np.empty((len(names), math.prod(parts), *rows), work.layout().real)

    def summarising(number: int) -> Work:
        index, position = chunks.slices(number), chunks.position(number)
        part = np.ravel_multi_index([position[axis] for axis in work.axes], parts)
        (peak, *totals), chunk = (cut(each, index) for each in board[:, part]), work.chunk(index)
        return chunk._replace(
            operation=f"{work.operation}_summary",
            fusion=fusion._replace(reports=names[1:]),
            arrays=(*chunk.arrays[:slot], peak, *chunk.arrays[slot + 1 : options], *totals),
        )

    each_chunk(summarising)
    merged = np.empty_like(board[:, :1])
    _on_cpu(_merging(work, board, merged))
    resumed = work._replace(
        operation=f"{work.operation}_resumed",
        fusion=fusion._replace(arrays=fusion.arrays + names),
        arrays=(*work.arrays[:options], *merged[:, 0], *work.arrays[options:]),
    )
    if operation.per_row:
        _on_cpu(resumed)
    else:
        each_chunk(lambda number: resumed.chunk(chunks.slices(number)))


def _merging(work: Work, board: np.ndarray, merged: np.ndarray) -> Work:
    fusion, size = work.fusion, len(board)
    arrays = [
        array[None]
        for name, array in zip(fusion.arrays, work.arrays[work.inputs + 1 :], strict=False)
        if name == "temperature"
    ]
    scalars = [
        v for name, v in zip(fusion.scalars, work.scalars, strict=True) if name == "temperature"
    ]
    return Work(
        f"{work.operation}_merge{size}",
        Fusion(("temperature",) * len(scalars), ("temperature",) * len(arrays), SUMMARY[1:size]),
        (*board, merged[0], *arrays, *merged[1:]),
        (0,),
        scalars,
    )


def _on_cpu(work: Work) -> None:
    from .._cpu import Program

    swapped = tuple(not array.dtype.isnative for array in work.arrays)
    Program(work.layout(), swapped, in_place=False).run(work.arrays, work.scalars)
