"""The sums that tuning needs: the threads, slots and bytes that a layout takes, cut some way."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .._layout import VECTOR_BYTES, Layout, ceil_div, round_up
from .._operations import OPERATIONS
from .._types import SIZES
from .alignment import Alignment, align
from .build import Gpu, Tiling, can_shelve, slots_for, span_of
from .variant import WARP, Holding


@dataclass(frozen=True)
class Job:
    """A layout seen as rows if `across` is 0, else as columns in teams that many threads wide."""

    layout: Layout
    gpu: Gpu
    across: int = 0
    widest: int = VECTOR_BYTES

    @cached_property
    def alignment(self) -> Alignment:
        return align(self.layout, self.across > 0, self.widest)

    @property
    def width(self) -> int:
        return self.alignment.width

    @property
    def side(self) -> int:
        return max(self.across, 1)

    @property
    def planes(self) -> int:
        return OPERATIONS[self.layout.operation].planes(self.layout.fusion)

    @property
    def per_row(self) -> bool:
        return OPERATIONS[self.layout.operation].per_row

    @property
    def itemsize(self) -> int:
        """Bytes in the widest element that is moved; 8 whenever the work is done in float64."""
        return 8 if self.layout.real == "float64" else max(self.layout.sizes)

    @property
    def element_words(self) -> int:
        """Registers that one element takes, over all planes."""
        return self.planes * SIZES[self.layout.real] // 4

    @property
    def load(self) -> int:
        """Bytes of the first input for each processor."""
        return self.layout.rows * self.layout.length * self.layout.sizes[0] // self.gpu.processors

    @property
    def teams(self) -> int:
        inner = self.layout.kept[0].size
        return ceil_div(inner, self.across * self.width or 1) * (self.layout.rows // inner)

    @property
    def shelvable(self) -> bool:
        return can_shelve(self.layout, self.alignment.modes, self.width)

    def slots(self, parts: int = 1, in_warp: bool = False) -> int:
        """Return the vectors along one part of a row."""
        along = 1 if self.across else self.width
        return slots_for(span_of(self.layout.length, parts, along), along, self.alignment, in_warp)

    def shelf_bytes(self, parts: int = 1) -> int:
        return self.slots(parts) * self.side * self.layout.inputs * VECTOR_BYTES

    def threads(self, vectors: int, parts: int = 1) -> int:
        """Return the threads that hold one part with `vectors` each."""
        return round_up(ceil_div(self.slots(parts), vectors) * self.side, WARP)

    def registers(self, vectors: int) -> int:
        """Return a register limit that leaves as much room for work as the values take."""
        words = vectors * self.width * self.element_words
        words += 8 * bool(self.across)  # Columns have more summaries, and strides to follow.
        return 64 if words <= 36 else 80 if words <= 40 else 128 if words <= 72 else 255

    def in_warps(self, lanes: int, vectors: int, threads: int) -> Tiling:
        """Return a tiling with several teams in a block of `threads`."""
        tiling = self.in_blocks("registers", lanes * self.side, vectors)
        return tiling._replace(threads=threads)

    def in_blocks(self, holding: Holding, threads: int, vectors: int, **options: Any) -> Tiling:
        """Return a tiling with a block of `threads` for each team, or for each part of one."""
        options = {
            "threads": 0,
            "widest": self.widest,
            "registers": self.registers(vectors),
            **options,
        }
        return Tiling(holding, threads // self.side, vectors, self.across, **options)

    def in_registers(self, vectors: int, parts: int = 1, **options: Any) -> Tiling:
        """Return a tiling with blocks just large enough to hold their parts."""
        return self.in_blocks(
            "registers", self.threads(vectors, parts), vectors, parts=parts, **options
        )
