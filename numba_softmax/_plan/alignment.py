"""How wide a vector the operands' strides and addresses allow."""

from typing import NamedTuple

from .._layout import VECTOR_BYTES, Layout
from .._types import SIZES
from .variant import Mode


class Alignment(NamedTuple):
    width: int
    modes: tuple[Mode, ...]
    ragged: bool = False  # Rows may start or end inside a vector.

    @property
    def loose(self) -> int:
        """The most elements that fall outside a row's whole vectors."""
        margins = 2 * self.width * ("shifted" in self.modes)
        return 2 * (self.width - 1) + margins if self.ragged else 0


def align(layout: Layout, columns: bool, widest: int = VECTOR_BYTES) -> Alignment:
    """Return the widest vectors, of at most `widest` elements, that the guide can be cut into."""
    sizes, guide = [SIZES[name] for name in layout.types], layout.guide
    run, *others = layout.kept + layout.reduced if columns else layout.reduced + layout.kept
    gapless = run.strides[guide] == sizes[guide]
    full = min(VECTOR_BYTES // max(layout.sizes), widest) if gapless else 1
    # Rows along one dimension may start anywhere: their ends are fetched one element at a time.
    may_be_ragged = not columns and len(layout.reduced) == 1 and run.size >= 4 * full

    def offsets(operand: int, width: int) -> list[int]:
        """Return how far into a vector the first element and each step between runs fall."""
        steps = (dimension.strides[operand] for dimension in others if dimension.size > 1)
        return [offset // sizes[operand] % width for offset in (layout.phases[operand], *steps)]

    def is_whole(width: int) -> bool:
        return run.size % width == 0 and not any(offsets(guide, width))

    width = full
    while not (may_be_ragged or is_whole(width)):
        width //= 2

    def mode(operand: int) -> Mode:
        if run.strides[operand] != sizes[operand] or not layout.varies_along_rows(operand):
            return "scalar"
        if offsets(operand, width) == offsets(guide, width):
            return "vector"
        fills_vector = width * sizes[operand] == VECTOR_BYTES
        return "shifted" if may_be_ragged and fills_vector else "scalar"

    modes = tuple(map(mode, range(len(sizes))))
    return Alignment(width, modes, ragged="shifted" in modes or not is_whole(width))


def slab_rows(layout: Layout) -> int:
    """Return the fewest rows that fill a gapless stretch of memory, or 0 if operands have gaps."""
    inner, *outer = layout.kept if layout.columns else (None, *layout.kept)
    nest = [dimension for dimension in (inner, *layout.reduced, *outer) if dimension]
    step = 1
    for dimension in nest:
        strides = dimension.strides[: len(layout.sizes)]
        if dimension.size > 1 and strides != tuple(step * size for size in layout.sizes):
            return 0
        step *= dimension.size
    return inner.size if inner else 1
