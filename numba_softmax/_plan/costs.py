"""The threads, registers and bytes that a layout would need, and tilings made to fit those."""

from dataclasses import dataclass
from functools import cached_property

from .._problem.layout import VECTOR_BYTES, Layout
from .._support.dtypes import SIZES
from .._support.integers import ceil_div, round_up
from . import table
from .alignment import Alignment, align
from .build import Gpu, Sync, Tiling, can_stage, part_length_of, resident_warps, vectors_in
from .config import REDUCTION_BUFFERS, SHARED_HEADER, WARP, Storage, slot_bytes


@dataclass(frozen=True)
class TilingCosts:
    """Answers the planner's questions about one layout on one GPU.

    If `threads_across` is 0, each vector lies along a row. Otherwise a vector holds one element of
    each of several neighbouring columns, and that many of a warp's lanes lie side by side.
    """

    layout: Layout
    gpu: Gpu
    threads_across: int = 0
    max_vector_size: int = VECTOR_BYTES

    @cached_property
    def alignment(self) -> Alignment:
        return align(
            self.layout, as_columns=self.threads_across > 0, max_vector_size=self.max_vector_size
        )

    @property
    def vector_size(self) -> int:
        return self.alignment.vector_size

    @property
    def is_read_only(self) -> bool:
        """Whether the call is read-only: it has one result for each row."""
        return self.layout.operation.is_read_only

    @property
    def itemsize(self) -> int:
        """Bytes in the widest element that is moved; 8 whenever the work is done in float64."""
        return 8 if self.layout.acc_dtype == "float64" else max(self.layout.itemsizes)

    @property
    def element_registers(self) -> int:
        """The 4-byte registers that hold one element."""
        return self.layout.operation.sizes.element * SIZES[self.layout.acc_dtype] // 4

    @property
    def bytes_per_sm(self) -> int:
        """The size of the first input, divided by the number of SMs."""
        layout = self.layout
        return layout.rows * layout.length * layout.itemsizes[0] // self.gpu.sm_count

    @property
    def is_small(self) -> bool:
        return self.bytes_per_sm <= table.SMALL_BYTES

    @property
    def is_modest(self) -> bool:
        return self.bytes_per_sm <= table.MODEST_BYTES

    @property
    def has_whole_vectors(self) -> bool:
        """Whether the alignment allows vectors of the full 16 bytes."""
        return self.vector_size * max(self.layout.itemsizes) == VECTOR_BYTES

    @property
    def can_stage(self) -> bool:
        return can_stage(self.layout, self.alignment.accesses, self.vector_size)

    def fragment_vectors(self, factor: float = 1) -> int:
        """Return how many vectors a fragment has, at `factor` times its usual size."""
        usual = table.READ_ONLY_FRAGMENT_ELEMENTS if self.is_read_only else table.FRAGMENT_ELEMENTS
        numbers_per_vector = self.layout.operation.sizes.element * self.vector_size
        return max(int(factor * usual[self.itemsize]) // numbers_per_vector, 1)

    def staging_room(self, blocks_per_sm: int) -> int:
        """Return the bytes that each block can stage."""
        return self.gpu.shared_bytes // blocks_per_sm - table.REDUCTION_BYTES

    def part_vectors(self, parts: int = 1, *, in_warp: bool = False) -> int:
        """Return the vectors along one part of a row."""
        vector_length = 1 if self.threads_across else self.vector_size
        part_length = part_length_of(self.layout.length, parts, vector_length)
        return vectors_in(part_length, vector_length, self.alignment, in_warp=in_warp)

    def staged_bytes(self, parts: int = 1) -> int:
        """Return the shared memory that a block needs to stage the whole of its part."""
        vectors = self.part_vectors(parts)
        return vectors * len(self.layout.operation.inputs) * VECTOR_BYTES

    def threads(self, vectors: int, parts: int = 1) -> int:
        """Return how many threads hold one part if each holds `vectors`, rounded up to warps."""
        return round_up(ceil_div(self.part_vectors(parts), vectors), WARP)

    def registers(self, vectors: int) -> int:
        """Return the register limit for a fragment of `vectors`."""
        used = vectors * self.vector_size * self.element_registers
        if self.threads_across:
            used += table.COLUMN_REGISTERS
        return next(limit for most, limit in table.REGISTER_LIMITS if used <= most)

    def max_threads(self, vectors: int) -> int:
        """Return the largest block that an SM has the registers and the reduction buffers for."""
        with_registers = resident_warps(self.registers(vectors))
        per_warp = REDUCTION_BUFFERS * slot_bytes(self.layout.operation, self.layout.acc_dtype, 1)
        with_slots = (self.gpu.shared_bytes - SHARED_HEADER) // per_warp
        return min(with_registers, with_slots) * WARP

    def in_warps(self, threads_per_row: int, vectors: int, block_size: int) -> Tiling:
        """Return a tiling with several groups in each block."""
        tiling = self.in_blocks("registers", threads_per_row * self._across, vectors)
        return tiling._replace(block_size=block_size)

    def in_blocks(
        self,
        storage: Storage,
        block_size: int,
        vectors: int,
        *,
        parts: int = 1,
        sync: Sync = "cluster",
        staging_bytes: int = 0,
        registers: int | None = None,
    ) -> Tiling:
        """Return a tiling with a block for each group, or for each part."""
        return Tiling(
            storage,
            threads_per_row=block_size // self._across,
            vectors=vectors,
            threads_across=self.threads_across,
            parts=parts,
            sync=sync,
            block_size=0,
            staging_bytes=staging_bytes,
            max_vector_size=self.max_vector_size,
            registers=registers or self.registers(vectors),
        )

    def in_registers(self, vectors: int, *, parts: int = 1, sync: Sync = "cluster") -> Tiling:
        """Return a tiling with blocks just large enough to hold their parts."""
        block_size = self.threads(vectors, parts)
        return self.in_blocks("registers", block_size, vectors, parts=parts, sync=sync)

    def in_one_block(self, max_block_size: int, vectors: int) -> Tiling | None:
        """Return a tiling with the row in one block's registers, or None if it does not fit."""
        fits = self.threads(vectors) <= min(max_block_size, self.max_threads(vectors))
        return self.in_registers(vectors) if fits else None

    def staged(self, parts: int, *, is_large: bool) -> Tiling:
        """Return a tiling with each part whole in its block's shared memory."""
        block_size = table.LARGE_STAGED_BLOCK_SIZE if is_large else table.STAGED_BLOCK_SIZE
        vectors = min(self.fragment_vectors(), table.MAX_STAGED_VECTORS)
        return self.in_blocks(
            "shared", block_size, vectors, parts=parts, registers=table.DEFAULT_REGISTERS
        )

    @property
    def _across(self) -> int:
        return max(self.threads_across, 1)
