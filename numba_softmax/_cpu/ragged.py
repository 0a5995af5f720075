"""Running an operation on ragged groups. Threads take about equal runs of whole segments."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._plan import table
from .._problem.layout import Layout
from .._support import threads
from .._support.dtypes import SIZES
from .code import function_of
from .workspace import Ragged


class RaggedProgram:
    """As `Program`."""

    def __init__(self, layout: Layout, swapped: tuple[bool, ...]) -> None:
        self.layout = layout
        operation = layout.operation
        (axis,) = layout.reduced
        self.offsets_index = operation.operands.index("offsets")
        is_contiguous = all(
            stride == SIZES[layout.dtypes[k]]
            for k, stride in enumerate(axis.strides)
            if layout.is_per_element(k) and k != self.offsets_index
        )
        dtypes = tuple(
            ">" * each + dtype for each, dtype in zip(swapped, layout.dtypes, strict=True)
        )
        self.function = function_of(Ragged(operation, dtypes, layout.acc_dtype, is_contiguous))

    def run(self, arrays: Sequence[NDArray[Any]], scalars: Sequence[float]) -> None:
        layout = self.layout
        origins = np.array([[array.ctypes.data for array in arrays]], np.int64)
        for dimension in layout.kept:
            steps = np.outer(np.arange(dimension.size), dimension.strides)
            origins = (steps[:, None] + origins).reshape(-1, len(arrays))
        strides = np.array(layout.reduced[0].strides, np.int64)
        numbers = np.array(scalars, np.float64)
        offsets = np.ascontiguousarray(arrays[self.offsets_index].ravel(), np.int64)
        tables = origins.ctypes.data, len(origins), strides.ctypes.data, numbers.ctypes.data

        task_length = max(table.CPU_RAGGED_TASK // layout.rows, 1)
        cuts = np.searchsorted(offsets, np.arange(task_length, layout.length, task_length))
        firsts = np.unique([0, *cuts, layout.segments]).tolist()  # Each task's first segment.

        def task(n: int) -> None:
            self.function(*tables, offsets.ctypes.data, firsts[n], firsts[n + 1])

        threads.parallel_for(task, len(firsts) - 1, threads.available())
