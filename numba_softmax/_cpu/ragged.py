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
from .workspace import Ragged, Vectors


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
        self.field_bytes = unit.field_bytes
        self.max_panel_rows = table.CPU_MAX_COLUMNS if unit.vectors == "across" else 1

    def run(self, arrays: Sequence[NDArray[Any]], scalars: Sequence[float]) -> None:
        layout = self.layout
        panels = self._panel_table([array.ctypes.data for array in arrays])
        strides = np.array(layout.reduced[0].strides, np.int64)
        numbers = np.array(scalars, np.float64)
        offsets = np.ascontiguousarray(arrays[self.offsets_index].ravel(), np.int64)
        tables = panels.ctypes.data, len(panels), strides.ctypes.data, numbers.ctypes.data

        task_length = max(table.CPU_RAGGED_TASK // layout.rows, 1)
        cuts = np.searchsorted(offsets, np.arange(task_length, layout.length, task_length))
        firsts = np.unique([0, *cuts, layout.segments]).tolist()  # Each task's first segment.

        def task(n: int) -> None:
            fields = AlignedMemory(self.field_bytes)
            self.function(*tables, offsets.ctypes.data, fields.address, firsts[n], firsts[n + 1])

        threads.parallel_for(task, len(firsts) - 1, threads.available())

    def _panel_table(self, addresses: list[int]) -> NDArray[np.int64]:
        """See `Ragged`."""
        across, *outer_dimensions = self.layout.kept
        first_rows = np.arange(0, across.size, self.max_panel_rows)
        panels = np.empty((len(first_rows), len(addresses) + 1), np.int64)
        panels[:, :-1] = np.outer(first_rows, across.strides) + addresses
        panels[:, -1] = np.minimum(across.size - first_rows, self.max_panel_rows)
        for dimension in outer_dimensions:
            steps = np.outer(np.arange(dimension.size), (*dimension.strides, 0))
            panels = (steps[:, None] + panels).reshape(-1, len(addresses) + 1)
        return panels


def _vectors_for(layout: Layout) -> Vectors:
    """Vectors lie whichever way the elements are contiguous.

    To go across, the rows must also have the same options. So a temperature for each of them, like
    an array with gaps, leaves the loops to take one element at a time.
    """
    operation = layout.operation
    operands = {k for k, name in enumerate(operation.operands) if name != "offsets"}
    per_element = {k for k in operands if layout.is_per_element(k)}
    options = operands - per_element - {operation.out_index}

    def is_contiguous(dimension: Dimension, which: set[int]) -> bool:
        return all(dimension.strides[k] == SIZES[layout.dtypes[k]] for k in which)

    (along,) = layout.reduced
    if is_contiguous(along, per_element):
        return "along"
    across = layout.kept[0]
    if across.size < table.CPU_RAGGED_ACROSS or any(across.strides[k] for k in options):
        return "neither"
    return "across" if is_contiguous(across, operands - options) else "neither"
