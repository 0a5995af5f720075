"""The memory that one thread works in, as Python and the compiled code both see it.

A *team* is some rows, its *tracks*, that are worked on together, and a *tile* is a stretch of
them. The compiled code comes in three units, so that each is compiled only for what it depends on:

- the *walk* finds each team's tiles in the operands, and is the same for every call;
- a *mover* copies a tile between an operand and a buffer, and depends on their two types;
- the *stages* do an operation's maths. They see each operand through a *window* that is gapless
  and of the working type: the buffer, or the operand itself if it is like that already.
"""

from typing import NamedTuple

import numpy as np

from .._operations import OPERATIONS, Fusion
from .._operations.fusion import EXACT

MOST_OPERANDS = 28
MOST_TRACKS = 4096
CACHE_LINE = 64
# A line has a number for each track. It is padded, or all lines would share the same cache sets.
LINE = MOST_TRACKS + 16
PEAK, SUMS, RULE, STACK = 0, 1, 5, 10  # The first line of each. The stack is of summaries.

ROW, ENTRY, RESULT, REPORT, PLANE = range(5)  # What an operand is for.
PREPARE, SUMMARISE, MERGE, FINISH, WRITE = range(5)  # The stages.
WHOLE, FIRST, MIDDLE, LAST = range(4)  # Rows in several parts take three walks.

_NUMBERS = (
    "operands",
    "lines",  # Where they start. Offsets are in bytes from the start of the desk.
    "stages",  # The address of that unit,
    "copy",  # and of the mover that converts nothing.
    "itemsize",  # Of the working type.
    "summary",  # Numbers in one.
    "along",  # Whether the inner loop runs along a row, and not across the tracks.
    "summarises",  # Not if the summary is given.
    "writes",  # Whether there is a result for each element.
    "targets",  # That operand's number if an element is picked from each row, or else 0.
    "length",
    "teams",
    "most_tracks",
    "tiles",  # For each team.
    "parts",  # Tasks that share a team.
    "span",  # Tiles in each.
    "kept",  # The addresses of two nests: one of the teams,
    "reduced",  # and one of the tiles.
    "tracks",  # In the team in hand. This and the rest change as the walk goes.
    "elements",  # Of each track, in the tile in hand.
    "begin",  # The first one's index in its row.
    "level",  # The top of the stack.
)
_FOR_EACH_OPERAND = (
    "given",  # Its address, or a scalar's value.
    "is_scalar",
    "role",
    "mover",
    "size",  # Of an element in its window.
    "direct",  # Whether it can be its own window.
    "track_stride",
    "element_stride",
    "buffer",
    "origin",  # The address of the team in hand. This and the rest change as the walk goes.
    "place",  # That of the tile.
    "window",
    "pitch",  # The window's stride in the outer loop.
)
DESK = np.dtype(
    [(name, np.int64, MOST_OPERANDS) for name in _FOR_EACH_OPERAND]
    + [(name, np.int64) for name in _NUMBERS]
)


class Walk(NamedTuple):
    """`walk(desk, board, phase, first task, last task)`"""

    arguments: int = 5


class Mover(NamedTuple):
    """`move(source, its two strides, target, its two strides, outer count, inner count)`

    A type that starts with ">" is in the other byte order. "address" has no memory behind it.
    """

    source: str
    target: str
    arguments: int = 8


class Stages(NamedTuple):
    """`stages(desk, which)`"""

    operation: str
    fusion: Fusion
    real: str
    along: bool
    arguments: int = 2

    @property
    def names(self) -> tuple[str, ...]:
        """A layout's operands, then those that have no memory, then the prepared planes."""
        fusion, inputs = self.fusion, range(len(OPERATIONS[self.operation].inputs))
        names = (*(f"input {k}" for k in inputs), "out", *fusion.operands, *fusion.scalars)
        return (*names, *["classes"] * fusion.has("targets"), "logit", "its weight")

    def type_of(self, name: str) -> str:
        """Return the type in an operand's window."""
        return "float64" if name in (*EXACT, "classes", "causal") else self.real


Unit = Walk | Mover | Stages
