"""Running an operation on ragged groups. Threads take about equal runs of whole segments."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._plan import table
from .._problem.layout import Dimension, Layout
from .._support import threads
from .._support.dtypes import SIZES
from .aligned import AlignedMemory
from .code import function_of
from .workspace import FIELD_LENGTH, Ragged, Vectors


class RaggedProgram:
    """As `Program`."""

    def __init__(self, layout: Layout, swapped: tuple[bool, ...]) -> None:
        self.layout = layout
        operation = layout.operation
        self.offsets_index = operation.operands.index("offsets")
        dtypes = tuple(
            ">" * each + dtype for each, dtype in zip(swapped, layout.dtypes, strict=True)
        )
        unit = Ragged(operation, dtypes, layout.acc_dtype, _vectors_for(layout))
        self.function = function_of(unit)
        self.panel_rows, self.outer, self.field_bytes = 1, layout.kept, 0
        if unit.vectors == "across":
            self.panel_rows, self.outer = layout.kept[0].size, layout.kept[1:]
            field_arrays = unit.fields.stack + 2 * operation.sizes.state
            self.field_bytes = field_arrays * FIELD_LENGTH * SIZES[layout.acc_dtype]

    def run(self, arrays: Sequence[NDArray[Any]], scalars: Sequence[float]) -> None:
        layout = self.layout
        origins = np.array([[array.ctypes.data for array in arrays]], np.int64)
        for dimension in self.outer:
            steps = np.outer(np.arange(dimension.size), dimension.strides)
            origins = (steps[:, None] + origins).reshape(-1, len(arrays))
        strides = np.array(layout.reduced[0].strides, np.int64)
        numbers = np.array(scalars, np.float64)
        offsets = np.ascontiguousarray(arrays[self.offsets_index].ravel(), np.int64)
        panels = origins.ctypes.data, len(origins), self.panel_rows
        tables = strides.ctypes.data, numbers.ctypes.data, offsets.ctypes.data

        task_length = max(table.CPU_RAGGED_TASK // layout.rows, 1)
        cuts = np.searchsorted(offsets, np.arange(task_length, layout.length, task_length))
        firsts = np.unique([0, *cuts, layout.segments]).tolist()  # Each task's first segment.

        def task(n: int) -> None:
            fields = AlignedMemory(self.field_bytes)
            self.function(*panels, *tables, fields.address, firsts[n], firsts[n + 1])

        threads.parallel_for(task, len(firsts) - 1, threads.available())


def _vectors_for(layout: Layout) -> Vectors:
    operation = layout.operation
    operands = [k for k, name in enumerate(operation.operands) if name != "offsets"]
    with_elements = [k for k in operands if layout.is_per_element(k)]

    def is_contiguous(dimension: Dimension, which: list[int]) -> bool:
        return all(dimension.strides[k] == SIZES[layout.dtypes[k]] for k in which)

    (along,) = layout.reduced
    if is_contiguous(along, with_elements):
        return "along"
    across = layout.kept[0]
    if across.size < table.CPU_RAGGED_ACROSS:
        return None
    of_each_row = [*with_elements, operation.out_index]
    rows_share_options = not any(across.strides[k] for k in operands if k not in of_each_row)
    return "across" if rows_share_options and is_contiguous(across, of_each_row) else None
