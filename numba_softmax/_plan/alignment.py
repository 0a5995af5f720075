"""How wide a vector the operands' strides and addresses allow.

The vectors are fitted to the *leading operand*. That is the result, or the last input if the result
has only one value for each row. Each operand then gets an `Access`, which says how its elements at
the same indices are moved: as a whole vector if they are aligned too, and otherwise more slowly.
To go *by elements* is to take a load or a store for each element.
"""

import math
from typing import NamedTuple

from .._problem.layout import VECTOR_BYTES, Layout
from .._support.dtypes import SIZES
from . import table
from .config import END_ELEMENTS, Access


class Alignment(NamedTuple):
    vector_size: int  # In elements.
    accesses: tuple[Access, ...]  # How each operand's vectors are loaded or stored.
    has_head_and_tail: bool = False  # Whether rows may start or end inside a vector.

    @property
    def head_tail_size(self) -> int:
        """The most elements that fall outside a row's whole vectors."""
        # A shifted access reaches past its vector, so one more vector at each end goes by elements.
        margins = 2 * self.vector_size if "shifted" in self.accesses else 0
        return 2 * (self.vector_size - 1) + margins if self.has_head_and_tail else 0


def align(layout: Layout, as_columns: bool, max_vector_size: int = VECTOR_BYTES) -> Alignment:
    """Return the widest vectors that the leading operand can be cut into."""
    if layout.operation.fusion.batch_invariant or layout.operation.selects:
        return align_by_index(layout)
    return align_by_address(layout, as_columns, max_vector_size)


def align_by_address(
    layout: Layout, as_columns: bool, max_vector_size: int = VECTOR_BYTES
) -> Alignment:
    """Return vectors that start where the leading operand's addresses are aligned."""
    itemsizes = [SIZES[name] for name in layout.dtypes]
    leading = layout.operation.leading_operand
    # Vectors lie along `inner`.
    inner, *outer = layout.kept + layout.reduced if as_columns else layout.reduced + layout.kept
    is_contiguous = inner.strides[leading] == itemsizes[leading]
    widest = min(VECTOR_BYTES // max(layout.itemsizes), max_vector_size) if is_contiguous else 1
    if not as_columns and scattered_option(layout) is not None:
        widest = 1  # Without vectors, a warp's loads of that option touch the fewest cache lines.
    # A row along one dimension may start anywhere: its head and tail are accessed by elements.
    may_start_anywhere = (
        not as_columns
        and len(layout.reduced) == 1
        and inner.size >= table.MIN_VECTORS_FOR_HEAD * widest
    )

    def offsets(operand: int, vector_size: int) -> list[int]:
        """Return the operand's address and outer strides, in elements, modulo a vector's."""
        strides = (dimension.strides[operand] for dimension in outer if dimension.size > 1)
        in_bytes = (layout.misalignments[operand], *strides)
        return [offset // itemsizes[operand] % vector_size for offset in in_bytes]

    def is_aligned(vector_size: int) -> bool:
        return inner.size % vector_size == 0 and not any(offsets(leading, vector_size))

    vector_size = widest
    while not (may_start_anywhere or is_aligned(vector_size)):
        vector_size //= 2

    def access(operand: int) -> Access:
        if inner.strides[operand] != itemsizes[operand] or not layout.is_per_element(operand):
            return "scalar"
        if offsets(operand, vector_size) == offsets(leading, vector_size):
            return "vector"
        fills_vector = vector_size * itemsizes[operand] == VECTOR_BYTES
        return "shifted" if may_start_anywhere and fills_vector else "scalar"

    accesses = tuple(map(access, range(len(itemsizes))))
    has_head_and_tail = "shifted" in accesses or not is_aligned(vector_size)
    return Alignment(vector_size, accesses, has_head_and_tail)


def scattered_option(layout: Layout) -> int | None:
    """Return the index among the operands of the first *scattered* option, or None.

    An option is scattered if its neighbours in memory belong to other rows, as in a permuted bias.
    """
    for operand in range(layout.operation.out_index + 1, len(layout.dtypes)):
        along = abs(layout.reduced[0].strides[operand])
        across = (abs(each.strides[operand]) for each in layout.kept if each.size > 1)
        if layout.is_per_element(operand) and any(0 < stride < along for stride in across):
            return operand
    return None


def align_by_index(layout: Layout) -> Alignment:
    """Return vectors that start at index 0 and divide the row, whatever its address.

    Each thread then gets the same elements wherever the row lies in memory. The vector's size goes
    by the accumulator type, so a row is added up in the same order whatever the result's type. An
    operand that is not aligned to these vectors goes element by element.
    """
    vector_size = math.gcd(layout.length, VECTOR_BYTES // SIZES[layout.acc_dtype])

    def access(operand: int) -> Access:
        itemsize = SIZES[layout.dtypes[operand]]
        vector_bytes = vector_size * itemsize
        strides = [each.strides[operand] for each in layout.kept if each.size > 1]
        is_whole = (
            layout.is_per_element(operand)
            and layout.reduced[0].strides[operand] == itemsize
            and vector_bytes <= VECTOR_BYTES
            and not any(each % vector_bytes for each in (layout.misalignments[operand], *strides))
        )
        return "vector" if is_whole else "scalar"

    return Alignment(vector_size, tuple(map(access, range(len(layout.dtypes)))))


def interleaved_rows(layout: Layout) -> int:
    """Return how many rows are interleaved in memory, or 0 if an input or the result has gaps.

    The count is 1 for plain rows, and `inner` for the middle axis of an array of shape
    `(outer, length, inner)`. A tile is one contiguous stretch of memory, so the number of its rows
    must be a multiple of this count. It is 0 too if those operands differ in their memory order.
    """
    inner = layout.kept[:1] if layout.is_columns else ()
    elements = 1
    for dimension in (*inner, *layout.reduced, *layout.kept[len(inner) :]):
        contiguous = tuple(elements * itemsize for itemsize in layout.itemsizes)
        if dimension.size > 1 and dimension.strides[: len(contiguous)] != contiguous:
            return 0
        elements *= dimension.size
    return inner[0].size if inner else 1


def align_fold(layout: Layout, max_vector_size: int) -> Alignment:
    """Return the vectors for a fold, which lie across a slab's columns.

    A slab's width may not be a multiple of the widest vector. If the slab is contiguous, its
    vectors can stay wide anyway: one that passes the last column goes on in the first columns of
    the next slab row. `has_head_and_tail` is set in the result if the vectors wrap in this way.
    """
    within_width = align(layout, as_columns=True, max_vector_size=max_vector_size)
    leading = layout.operation.leading_operand
    vector_size = min(VECTOR_BYTES // max(layout.itemsizes), max_vector_size)
    across, along = layout.kept[0], layout.reduced[0]

    def is_dense(operand: int) -> bool:
        itemsize = SIZES[layout.dtypes[operand]]
        strides = across.strides[operand], along.strides[operand]
        return layout.is_per_element(operand) and strides == (itemsize, across.size * itemsize)

    def access(operand: int) -> Access:
        if not is_dense(operand):
            return "scalar"
        if slab_offsets(layout, operand, vector_size) == slab_offsets(layout, leading, vector_size):
            return "vector"
        return (
            "shifted" if vector_size * SIZES[layout.dtypes[operand]] == VECTOR_BYTES else "scalar"
        )

    accesses = tuple(map(access, range(len(layout.dtypes))))
    gains = within_width.vector_size < vector_size or "shifted" in accesses[:leading]
    can_wrap = (
        is_dense(leading)
        and len(layout.reduced) == 1
        and not layout.operation.fusion.causal
        and across.size * along.size >= 2 * END_ELEMENTS
    )
    return Alignment(vector_size, accesses, True) if gains and can_wrap else within_width


def slab_offsets(layout: Layout, operand: int, vector_size: int) -> list[int]:
    """Return an operand's address and the strides between its slabs, modulo a vector's elements."""
    strides = (each.strides[operand] for each in layout.kept[1:] if each.size > 1)
    itemsize = SIZES[layout.dtypes[operand]]
    return [each // itemsize % vector_size for each in (layout.misalignments[operand], *strides)]
