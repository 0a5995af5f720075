"""The memory that a thread works in during a call on segments, as Python and compiled code see it.

A call on segments has no tiles. Its one unit of compiled code takes the place of the core's driver
loop, converters and tile maths, which `_cpu/__init__.py` describes.
"""

from itertools import accumulate
from typing import Literal, NamedTuple

from ..._cpu.workspace import FIELD_LENGTH
from ..._operations.fused import FusedOperation
from ..._support.dtypes import SIZES

# Which way a ragged call's elements are contiguous: along a row, or across the rows.
Vectors = Literal["along", "across", "neither"]


class RaggedFields(NamedTuple):
    """The first field array of each of a row's tuples, in a call on segments."""

    max: int
    sums: int
    state: int  # The state of the segment so far.
    run_state: int  # The state of the current run of pieces.
    stats: int
    end: int


class RaggedHeader(NamedTuple):
    """The start of a ragged call's description.

    After the header come each operand's address, the scalars, and the dimensions: first the ragged
    one, and then the kept ones. A dimension is its size, followed by its stride in each operand.

    A row's *work* is its elements, plus its segments if each has one result. The work is cut into
    equal *stretches*. A task takes the segments that start in one stretch, in a run of neighbouring
    rows.
    """

    segments: int
    stretch_work: int
    stretches: int
    task_rows: int  # A task's neighbouring rows, along the innermost kept dimension.
    row_runs: int  # The runs of `task_rows` rows in the innermost kept dimension.
    kept_dimensions: int
    fields: int  # The offset of the field arrays, which only vectors across the rows need.


class Ragged(NamedTuple):
    """`ragged(workspace, first task, end task)`"""

    operation: FusedOperation
    dtypes: tuple[str, ...]  # Of the operands, as a `Converter` has them.
    acc_dtype: str
    vectors: Vectors
    arguments: int = 3

    @property
    def fields(self) -> RaggedFields:
        sizes = self.operation.sizes
        lengths = (1, sizes.sums, sizes.state, sizes.state, sizes.stats)
        return RaggedFields(*accumulate(lengths, initial=0))

    @property
    def field_bytes(self) -> int:
        arrays = self.fields.end if self.vectors == "across" else 0
        return arrays * FIELD_LENGTH * SIZES[self.acc_dtype]

    def __str__(self) -> str:
        return f"{self.operation} of {self.dtypes[0]}"
