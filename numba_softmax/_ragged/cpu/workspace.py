"""The memory that a thread works in during a call on segments, as Python and compiled code see it.

A call on segments has no tiles. Its one unit of compiled code takes the place of the core's driver
loop, converters and tile maths, which `_cpu/__init__.py` describes.
"""

from itertools import accumulate
from typing import Literal, NamedTuple

from ..._cpu.workspace import FIELD_LENGTH
from ..._operations.fused import FusedOperation
from ..._support.dtypes import SIZES

# The direction in which the loops are vectorised, because the elements are contiguous that way:
# along a row, or across the rows.
Vectors = Literal["along", "across", "neither"]


class RaggedFields(NamedTuple):
    """For each tuple that a row has, the number of the field array that holds its first field.

    Only vectors across the rows need field arrays. `compiled.py` explains the pieces and chains.
    """

    max: int  # The maximum of the current piece.
    sums: int  # The running sums of the current piece.
    state: int  # The state of the segment so far.
    chain_state: int  # The state of the current chain of pieces.
    stats: int
    end: int  # The number of field arrays.


class RaggedHeader(NamedTuple):
    """The start of the description of a call on segments.

    After the header come each operand's address, the scalars, and the dimensions: first the ragged
    one, and then the kept ones. A dimension is its size, followed by its stride in each operand.

    A *panel* is a few rows that are neighbours in the innermost kept dimension. A row's *work* is
    the number of its elements, plus that of its segments if each has one result. The work is cut
    into equal *stretches*. A task takes the segments that start in one stretch, in one panel.
    """

    segments: int
    stretch_work: int
    stretches: int  # How many a row has.
    panel_rows: int  # The rows in a full panel.
    panels_across: int  # How many panels the innermost kept dimension is cut into.
    kept_dimensions: int
    fields: int  # The offset of the field arrays in the workspace.


class Ragged(NamedTuple):
    """All that the compiled code `ragged(workspace, first_task, end_task)` depends on."""

    operation: FusedOperation
    dtypes: tuple[str, ...]  # Of the operands. One in the other byte order begins with ">".
    acc_dtype: str
    vectors: Vectors
    arguments: int = 3  # How many the compiled function takes.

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
