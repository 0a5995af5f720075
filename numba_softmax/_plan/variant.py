"""What is compiled into a kernel, and what is handed to it at launch."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from .._layout import Dimension
from .._operations import OPERATIONS, Fusion
from .._types import SIZES, compute_type

WARP = 32
SHARED_HEADER = 128  # Bytes of shared memory ahead of the regions, for a cluster's barrier.
LINE = 8  # Vectors in a cache line.

Holding = Literal["registers", "shared", "spill", "stream", "tile"]
Scope = Literal["warp", "block", "cluster", "grid"]
Phase = Literal["whole", "first", "second"]
Mode = Literal["vector", "shifted", "scalar"]


class Variant(NamedTuple):
    """Every constant of one compiled kernel. It holds no size, so that many shapes share it."""

    operation: str
    fusion: Fusion
    types: tuple[str, ...]
    ranks: tuple[int, int]  # How many dimensions are kept, and how many reduced.
    capability: tuple[int, int]
    holding: Holding  # Where a row lives while it is reduced.
    scope: Scope  # Which threads share a row.
    phase: Phase  # A grid may meet between two launches.
    columns: bool  # Whether a vector lies across rows and not along one.
    modes: tuple[Mode, ...]  # How each operand's vectors are fetched.
    width: int  # Elements in a vector.
    vectors: int  # Vectors that a thread holds at once.
    edges: int  # Single elements that it holds besides, from the row's unaligned ends.
    lanes: int  # Threads of one warp along a row.
    across: int  # Threads side by side on neighbouring rows.
    registers: int  # The most that a thread may use.

    @property
    def entry(self) -> str:
        """The kernel's name in machine code."""
        return f"{self.operation}_{self.holding}_{self.scope}"

    @property
    def real(self) -> str:
        return compute_type(self.types[: self.inputs + 1])

    @property
    def inputs(self) -> int:
        return len(OPERATIONS[self.operation].inputs)

    @property
    def guide(self) -> int:
        """The operand that vectors are aligned with."""
        return OPERATIONS[self.operation].guide

    @property
    def space(self) -> str:
        """The memory that threads take the input from, and put the result in."""
        return "shared" if self.holding == "tile" else "global"

    def operand(self, name: str) -> int:
        """Return the number of an option's array, or of a report's; "out" is the result."""
        return self.inputs + ("out", *self.fusion.operands).index(name)

    @property
    def tracks(self) -> int:
        """Rows that a thread works on side by side."""
        return self.width if self.columns else 1

    @property
    def along(self) -> int:
        """Elements of one row in a vector."""
        return 1 if self.columns else self.width

    @property
    def body(self) -> int:
        """Elements of one row in all of a thread's vectors."""
        return self.vectors * self.along

    @property
    def held(self) -> tuple[int, int, int]:
        """The shape of a thread's values: planes, tracks, and the body followed by the edges."""
        return OPERATIONS[self.operation].planes(self.fusion), self.tracks, self.body + self.edges

    @property
    def example(self) -> "Problem":
        """An argument of the type that the kernel takes."""
        operands = len(self.types)
        kept, axis = (Nest.of([Dimension(1, (0,) * operands)] * rank) for rank in self.ranks)
        scalars = (0.0,) * len(self.fusion.scalars)
        return Problem(0, scalars, (0,) * operands, 0, 0, 0, 0, 0, 0, 0, 0, kept, axis)

    @property
    def summary_size(self) -> int:
        return OPERATIONS[self.operation].summary_size(self.fusion)

    @property
    def summary_bytes(self) -> int:
        return self.summary_size * SIZES[self.real]

    @property
    def line_bytes(self) -> int:
        """The size of one summary for each of a team's rows."""
        return self.across * self.tracks * self.summary_bytes


class Nest(NamedTuple):
    """Dimensions, innermost first, that a flat index runs through."""

    shape: tuple[int, ...]
    inverses: tuple[int, ...]  # Nearly 2**63 / size: a GPU multiplies far faster than it divides.
    strides: tuple[tuple[int, ...], ...]  # In bytes, for each operand.

    @classmethod
    def of(cls, dimensions: Sequence[Dimension]) -> "Nest":
        shape, strides = zip(*dimensions, strict=True)
        inverses = tuple((2**63 - 1) // max(size, 1) for size in shape)
        return cls(shape, inverses, tuple(zip(*strides, strict=True)))


class Problem(NamedTuple):
    """A kernel's one argument. The first three fields change from call to call."""

    scratch: int  # Where the blocks of a grid leave their summaries.
    scalars: tuple[float, ...]
    addresses: tuple[int, ...]
    rows: int
    inner: int  # How many of `kept.shape[0]` exist; columns are padded to whole teams.
    length: int
    parts: int  # Blocks that share a row.
    span: int  # Elements of a row in each part, or rows in a tile.
    chunks: int  # Rounds that a block needs to get through its part.
    shelved: int  # How many of those stay in shared memory.
    pitch: int  # Bytes in each region of shared memory.
    kept: Nest
    axis: Nest
