"""Cutting a call on segments into tasks. `RaggedHeader` says what a task is."""

import math
import struct
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from ..._cpu.pool_memory import SPACING
from ..._cpu.table import CPU_MAX_COLUMNS
from ..._cpu.tasks import TaskRunner
from ..._cpu.tiling import sharing_of, threads_for
from ..._problem.layout import Dimension, Layout
from ..._support.dtypes import SIZES
from ..._support.integers import ceil_div, round_up
from .. import table
from .workspace import Ragged, RaggedHeader, Vectors


class RaggedProgram:
    """A call on segments, with all but its arrays and scalars worked out."""

    def __init__(self, layout: Layout, swapped: tuple[bool, ...], max_threads: int) -> None:
        operation = layout.operation
        unit = ragged_unit(layout, swapped)
        across, *outer = layout.kept
        # An empty segment is work only where it has a result.
        row_work = max(layout.length + (layout.segments if operation.is_read_only else 0), 1)
        # Rows that are neighbours in memory belong in one panel. Others share one only if short.
        max_rows = across.size if layout.is_columns else table.CPU_RAGGED_TASK // row_work
        panel_rows = max(min(max_rows, across.size, CPU_MAX_COLUMNS), 1)
        stretch_work = min(max(table.CPU_RAGGED_TASK // panel_rows, 1), row_work)
        header = RaggedHeader(
            segments=layout.segments,
            stretch_work=stretch_work,
            stretches=ceil_div(row_work, stretch_work),
            panel_rows=panel_rows,
            panels_across=ceil_div(across.size, panel_rows),
            kept_dimensions=len(layout.kept),
            fields=0,  # It is set below, once the description's size is known.
        )
        self.tasks = (
            header.stretches * header.panels_across * math.prod(each.size for each in outer)
        )

        dimensions: list[int] = []
        for dimension in layout.reduced + layout.kept:
            dimensions += [dimension.size, *dimension.strides]
        addresses_and_scalars = f"{len(layout.dtypes)}q{len(operation.fusion.scalars)}d"
        self.format = f"{len(header)}q{addresses_and_scalars}{len(dimensions)}q"
        self.header = header._replace(fields=round_up(struct.calcsize(self.format), SPACING))
        self.dimensions = dimensions

        threads = threads_for(layout.rows * row_work, max_threads)
        sharing = sharing_of(panel_rows * stretch_work, threads, max_threads)
        workspace_bytes = round_up(self.header.fields + unit.field_bytes, SPACING)
        self.runner = TaskRunner(unit, workspace_bytes, sharing)

    def compute(self, arrays: Sequence[NDArray[Any]], scalars: Sequence[float]) -> None:
        addresses = [array.ctypes.data for array in arrays]
        description = struct.pack(self.format, *self.header, *addresses, *scalars, *self.dimensions)
        self.runner.run_tasks(description, self.tasks)


def ragged_unit(layout: Layout, swapped: tuple[bool, ...]) -> Ragged:
    dtypes = tuple(
        f">{dtype}" if is_swapped else dtype
        for is_swapped, dtype in zip(swapped, layout.dtypes, strict=True)
    )
    return Ragged(
        operation=layout.operation,
        dtypes=dtypes,
        acc_dtype=layout.acc_dtype,
        vectors=_vectors_for(layout),
    )


def _vectors_for(layout: Layout) -> Vectors:
    """Return the direction in which the elements are contiguous, and so can be vectorised.

    For vectors across the rows, all rows must also have the same options. If each row has its own
    temperature, or an array has gaps, the loops take one element at a time.
    """
    operation = layout.operation
    operands = {k for k, name in enumerate(operation.operands) if name not in ("offsets", "order")}
    per_element = {k for k in operands if layout.is_per_element(k)}
    options = operands - per_element - {operation.out_index}

    def is_contiguous(dimension: Dimension, which: set[int]) -> bool:
        return all(dimension.strides[k] == SIZES[layout.dtypes[k]] for k in which)

    (along,) = layout.reduced
    if is_contiguous(along, per_element) and not operation.fusion.has("order"):
        return "along"
    across = layout.kept[0]
    if across.size < table.CPU_RAGGED_ACROSS or any(across.strides[k] for k in options):
        return "neither"
    return "across" if is_contiguous(across, operands - options) else "neither"
