"""What is compiled into a kernel (`KernelConfig`), and what is passed to it at launch (`Params`).

The planner makes both, and the kernels read them. So the constants that the two must agree on are
here too.

The threads that share a row are a *group*. Where a group has several blocks, each takes one *part*
of the row. The elements that one thread holds in registers at one time are a *fragment*. The words
for columns (fold, slab, strip, lap, end) are explained in `_cuda/kernels/strided/__init__.py`.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from .._operations.fused import FusedOperation
from .._operations.interface import State
from .._problem.layout import CACHE_LINE_BYTES, VECTOR_BYTES, Dimension
from .._support.dtypes import DTYPES, SIZES
from .._support.integers import round_up
from .table import MAX_UNSKIPPED_BYTES

WARP = 32
VECTORS_PER_CACHE_LINE = CACHE_LINE_BYTES // VECTOR_BYTES
BANK_ROW_BYTES_LOG2 = 7  # Shared memory's 32 banks of 4 bytes repeat every 2**7 bytes.
SHARED_HEADER = 128  # Bytes at the start of shared memory, for a cluster's mbarriers.
# The reduction buffers that follow the header in shared memory. Two are enough for any number of
# block reductions, or for one cluster reduction, of the operation's state.
REDUCTION_BUFFERS = 2
END_ELEMENTS = 16  # The most elements at either end of a slab that no thread's vectors cover.
RECIPROCAL_BITS = 30  # The binary places of a `small_reciprocal`.
_STATE_DTYPES = ("float32", "float64", "int32", "uint32", "int64")

Capability = tuple[int, int]  # A GPU's compute capability, such as (9, 0).
# Where a row is kept between its reduction and its store:
#   registers      each thread has one fragment, which stays in its registers
#   shared         the row is staged in shared memory
#   partly_shared  as much of it as fits is staged, and the rest is read twice
#   streamed       it is not kept, but read twice
#   tile           many short rows are copied to shared memory together, and go on to registers
#   summaries      a selection keeps only a state for each run of the row
Storage = Literal["registers", "shared", "partly_shared", "streamed", "tile", "summaries"]
Scope = Literal["warp", "block", "cluster", "grid"]  # The smallest of these that holds a group.
# A launch's place in its plan. Where a row's blocks do not wait for each other, the "first" launch
# leaves their states in global memory, and the "second" reads those and stores the results. The
# strided kernel may "merge" the states in between. Only ragged calls have a "third".
WhichLaunch = Literal["only", "first", "merge", "second", "third"]
# How the strided kernel lays a block over columns: over the slab's whole width, or over a strip.
FoldKind = Literal["flat", "strips"]
# How one operand's share of a vector is accessed:
#   vector   whole, since it is aligned
#   shifted  cut out of the two aligned vectors around it
#   scalar   one element at a time
Access = Literal["vector", "shifted", "scalar"]


class KernelConfig(NamedTuple):
    """Every constant of one compiled kernel. No shape is among them, so many shapes share it."""

    operation: FusedOperation
    dtypes: tuple[str, ...]  # One for each operand.
    kept_rank: int  # The number of dimensions that count the rows.
    reduced_rank: int  # The number of dimensions that count a row's elements.
    capability: Capability
    storage: Storage
    scope: Scope
    which_launch: WhichLaunch
    is_columns: bool  # Whether neighbours in a vector, or in a tile, belong to different rows.
    accesses: tuple[Access, ...]  # One for each operand.
    vector_size: int  # The elements in a vector.
    vectors: int  # The vectors in a fragment.
    head_tail_size: int  # The single elements in a fragment, from a row's unaligned head and tail.
    lanes_per_row: int  # The lanes of one warp that work on the same row.
    # The neighbouring lanes that work on different columns. It is 1 for rows, and also for a fold,
    # which is told its own `threads_across` at launch.
    threads_across: int
    registers: int  # The most that a thread may use.
    fold: FoldKind | None = None  # Set only for columns that take a block or more.
    # Whether a fold's vectors may run on from one slab row into the next. A few elements at the
    # slab's two ends are then in no whole vector.
    vectors_wrap: bool = False

    def __str__(self) -> str:
        architecture = "sm_{}{}".format(*self.capability)
        return (
            f"{self.operation} of {self.dtypes[0]} "
            f"({self.name}, {self.vectors} x {self.vector_size} elements a thread, {architecture})"
        )

    @property
    def name(self) -> str:
        """The kernel's name in machine code, which profilers show."""
        if self.operation.has_segments:
            return f"{self.operation.name}_ragged_{self.which_launch}"
        if self.storage == "summaries":
            return f"{self.operation.name}_selection_{self.which_launch}"
        return f"{self.operation.name}_{self.storage}_{self.scope}"

    @property
    def kernel(self) -> str:
        """Which of the six named kernels this is, as a plan reports it and `kernel=` takes it."""
        if self.fold or (self.is_columns and self.storage != "tile"):
            return "strided"
        if self.scope == "grid":
            return "cooperative"
        if self.scope == "block" and self.storage in ("streamed", "partly_shared"):
            return "online"
        return self.scope

    @property
    def acc_dtype(self) -> str:
        """The accumulator type, in which all the arithmetic is done."""
        return self.operation.acc_dtype(self.dtypes)

    @property
    def reduces(self) -> bool:
        """Whether this launch reduces the row, as opposed to being given the row's states."""
        return self.which_launch != "second" and self.operation.reduces

    @property
    def is_cooperative(self) -> bool:
        """Whether all the grid's blocks run at once, and wait for each other."""
        return self.scope == "grid" and self.which_launch == "only"

    @property
    def skips_ignored_rows(self) -> bool:
        """Whether the kernel skips the loads of a row whose target is ignored.

        A tile, a fold or a vector across columns cannot skip them: each load serves several rows.
        A short row is loaded anyway: waiting for its target would add a second trip to memory.
        """
        row_bytes = self.lanes_per_row * self.body_size * SIZES[self.dtypes[0]]
        if self.scope == "warp" and row_bytes <= MAX_UNSKIPPED_BYTES:
            return False
        shares_loads = self.storage == "tile" or self.columns_per_thread > 1 or bool(self.fold)
        return self.operation.skips_ignored_rows and not shares_loads

    @property
    def memory_space(self) -> str:
        """Where threads load the inputs from and store the result to."""
        return "shared" if self.storage == "tile" else "global"

    @property
    def columns_per_thread(self) -> int:
        """How many rows a thread works on at once: more than one if its vectors lie across them."""
        return self.vector_size if self.is_columns else 1

    @property
    def vector_length(self) -> int:
        """How far a vector reaches along a row, in elements."""
        return 1 if self.is_columns else self.vector_size

    @property
    def body_size(self) -> int:
        """How many elements of one row are in a fragment's vectors."""
        return self.vectors * self.vector_length

    @property
    def body(self) -> range:
        """The indices in a fragment of the elements that are moved in whole vectors."""
        return range(self.body_size)

    @property
    def head_and_tail(self) -> range:
        """The indices in a fragment of the single elements from the row's head and tail."""
        return range(self.body_size, self.body_size + self.head_tail_size)

    @property
    def fragment_shape(self) -> tuple[int, int, int]:
        """A fragment's sizes: numbers in an element, columns, and elements along one row."""
        return self.operation.sizes.element, self.columns_per_thread, self.head_and_tail.stop

    @property
    def of_single_elements(self) -> "KernelConfig":
        """The config for what a fold does by single elements, and not by vectors.

        That is the elements at a slab's ends, and each column's options and row outputs. The fields
        that make no difference there get fixed values, so that many kernels share that code.
        """
        accesses: tuple[Access, ...] = tuple("scalar" for _ in self.accesses)
        return self._replace(
            storage="registers",
            which_launch="only",
            accesses=accesses,
            vector_size=1,
            vectors=1,
            fold="strips",
            vectors_wrap=False,
        )

    @property
    def slot_bytes(self) -> int:
        """The size of a slot of a reduction buffer: one state for each of a group's rows."""
        rows = self.threads_across * self.columns_per_thread
        return slot_bytes(self.operation, self.acc_dtype, rows)

    @property
    def example_params(self) -> "Params":
        """A `Params` of the type that the kernel takes, with placeholder values.

        The kernel is compiled for its type, and a plan makes the real one by replacing its fields.
        """
        zeros = (0,) * len(self.dtypes)
        return Params(
            scratch=0,
            scalars=(0.0,) * len(self.operation.fusion.scalars),
            addresses=zeros,
            **dict.fromkeys(("length", "rows", "part_length", "fragments", "region_bytes"), 0),
            kept=FastDivShape.of([Dimension(1, zeros)] * self.kept_rank),
            reduced=FastDivShape.of([Dimension(1, zeros)] * self.reduced_rank),
            valid_length_growths=(0,) * self.kept_rank if self.operation.fusion.causal else (),
            fold=FoldParams._make(np.zeros(len(FoldParams._fields), np.int32)) if self.fold else (),
        )


def slot_bytes(operation: FusedOperation, acc_dtype: str, rows: int) -> int:
    """Return the size of a slot that holds the operation's states of this many rows."""
    return rows * state_bytes((DTYPES[acc_dtype].type(0),) * operation.sizes.state)


def state_bytes(state: State) -> int:
    """Return the room that a state takes in memory, padded so that aligned vectors can move it."""
    if any(type(field).__name__ not in _STATE_DTYPES for field in state):
        raise TypeError(f"a state's fields must be among {', '.join(_STATE_DTYPES)}; got {state}")
    size = sum(field.itemsize for field in state)
    return 4 if size <= 4 else 8 if size <= 8 else round_up(size, VECTOR_BYTES)


class FastDivShape(NamedTuple):
    """Dimensions, innermost first, in the form in which a kernel turns an index into an address.

    That takes a division by each size. A GPU multiplies much faster than it divides, so each size
    comes with its reciprocal: see `fast_divmod` in `_cuda/io/indexing.py`.
    """

    shape: tuple[int, ...]
    reciprocals: tuple[int, ...]  # Just under 2**63 / size, for each dimension.
    strides: tuple[tuple[int, ...], ...]  # `strides[operand][dimension]`, in bytes.

    @classmethod
    def of(cls, dimensions: Sequence[Dimension]) -> "FastDivShape":
        shape = tuple(dimension.size for dimension in dimensions)
        reciprocals = tuple((2**63 - 1) // max(size, 1) for size in shape)
        strides = tuple(zip(*(dimension.strides for dimension in dimensions), strict=True))
        return cls(shape=shape, reciprocals=reciprocals, strides=strides)


class FoldParams(NamedTuple):
    """The strided kernel's own parameters. The kernel gets each as an int32."""

    strip_width: int  # The columns in a strip. A flat fold has one strip, of the whole slab.
    lap_length: int  # The slab rows in a lap: how far apart a thread's vectors are, by index.
    part_length: int  # The indices that one block takes: a whole number of laps.
    threads: int  # The threads that load vectors. The block's others only fill up its last warp.
    threads_across: int  # In strips, the threads that share one slab row.
    across_reciprocal: int  # The `small_reciprocal` of `threads_across`.
    width_reciprocal: int  # The `small_reciprocal` of the slab's width.
    parts: int  # The blocks that share a strip.
    # The columns that a slab's last strip takes over from the one before, to be as wide as a
    # vector. No vector then reaches out of a strip on both sides, which a store could not mask.
    borrowed_columns: int
    strips: int  # The strips in the whole array.
    waves: int  # How many strips a block of a cooperative grid takes in turn.
    lanes_log2: int  # 2 to this power lanes gather one column's states from the block's threads.
    part_lanes_log2: int  # Likewise for the lanes that gather its states from the parts.
    # In a merge, each block gathers the parts' states of this many columns, on behalf of the other
    # blocks. It is 0 if there is no merge, and every block gathers all the columns itself.
    merged_columns: int
    merge_lanes_log2: int  # 2 to this power lanes gather one column in a merge.
    parts_offset: int  # In a cluster, the bytes from shared memory's header to the parts' slots.


def small_reciprocal(size: int) -> int:
    """Return the fixed-point 1 / size with which `small_divmod` divides by multiplying."""
    return 2**RECIPROCAL_BITS // size + 1


class Params(NamedTuple):
    """A kernel's one argument. The planner sets all but the first three fields.

    Each launch fills in those three, and a chunk of a host array also replaces `valid_length`. A
    field that a kernel has no use for is 0.

    Each 64-byte line that is read costs a constant cache miss, so the most used fields come first.
    """

    scratch: int  # The address of the global memory through which a grid's blocks pass states.
    scalars: tuple[float, ...]  # The options that are plain numbers, as `fusion.scalars` has them.
    addresses: tuple[int, ...]  # One for each operand.
    length: int  # The elements in a row.
    rows: int  # The rows in the whole array.
    part_length: int  # The elements of a row that one block takes: see `parts`.
    fragments: int  # How many fragments a thread takes in turn, to get through its part.
    # Shared memory has equal regions after its header: the reduction buffers, or a tile for each
    # operand. This is the size of one.
    region_bytes: int
    # The dimensions that count the rows. In a fold, the innermost size counts a slab's strips
    # instead, although its strides still go from one column to the next.
    kept: FastDivShape
    fold: Any  # `FoldParams` if the config has a fold. Otherwise it is an empty tuple.
    reduced: FastDivShape  # The dimensions that count a row's elements.
    # In a causal call, a row sees only its first few elements: its *valid length*. These say how
    # much that grows with each index of each kept dimension.
    valid_length_growths: tuple[int, ...]
    slab_width: int = 0  # The columns in a slab. Only a fold has it.
    staged_fragments: int = 0  # How many of a thread's fragments stay in shared memory.
    # The blocks that share a row. A fold has this field and `part_length` in `fold`. A selection
    # and a ragged call give the two their own meanings: see their plans.
    parts: int = 0
    tile_rows: int = 0  # The rows in a tile.
    valid_length: int = 0  # The first row's valid length, in a causal call.
    bins: int = 0  # The bins of a selection's histogram.
    segments: int = 0  # The segments in each row of a ragged call.
