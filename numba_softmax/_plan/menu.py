"""The tilings that the estimate chooses among, for short rows and for columns.

Each tiling needs a kernel, which takes half a second to compile. So the planner uses only the
kernels on a fixed *menu* in `fitted.json`: those that saved the most time in the stored timings.
The functions here yield each tiling with its kernel's name on the menu. "8x4 by 2" is the kernel in
which 8 lanes share a row, and each holds 4 vectors of 2 elements. For rows, "with ends" after such
a name means that they have a head and a tail.
"""

from collections.abc import Container, Iterator
from dataclasses import replace
from itertools import product
from math import inf

from . import table
from .alignment import interleaved_rows
from .build import Tiling
from .config import WARP
from .costs import TilingCosts
from .estimate import fitted
from .strided_tilings import fold_tilings

Named = Iterator[tuple[str, Tiling]]
Menu = Container[str] | None  # The names of the kernels that may be used. None allows all.


def kind_of(costs: TilingCosts, as_columns: bool) -> str:
    """Return which of the menus serves a call, such as "4-byte rows, only read"."""
    shape = "columns" if as_columns else "rows"
    return f"{costs.itemsize}-byte {shape}{', only read' if costs.is_read_only else ''}"


def menu_for(costs: TilingCosts, as_columns: bool) -> Menu:
    names = fitted()["menus"][kind_of(costs, as_columns)]
    if costs.gpu.max_cluster_size == 1:  # With no clusters, offer the same kernels for one block.
        return {name.replace("cluster", "block") for name in names}
    return set(names)


def for_rows(costs: TilingCosts, menu: Menu = None) -> Named:
    """Yield the tilings that keep a row in a warp or less.

    A short row that is not made of whole aligned vectors may also go by elements, or in a tile.
    """
    length, has_head_and_tail = costs.layout.length, costs.alignment.has_head_and_tail
    ways = [costs]
    if (
        has_head_and_tail or not costs.has_whole_vectors
    ) and length <= table.MAX_LENGTH_BY_ELEMENTS:
        yield from in_tiles(costs, menu)
        if costs.vector_size > 1:
            ways.append(replace(costs, max_vector_size=1))
    for way in ways:
        how = f"by {way.vector_size}{' with ends' if way.alignment.has_head_and_tail else ''}"
        for name, lanes, vectors in _splits(way, way.part_vectors(in_warp=True), how, menu):
            for block_size in table.WHOLE_WARP_BLOCK_SIZES if lanes == WARP else table.BLOCK_SIZES:
                yield name, way.in_warps(lanes, vectors, block_size)


def for_columns(costs: TilingCosts, menu: Menu = None) -> Named:
    """Yield the tilings that keep a column in a warp or less, and then the folds.

    In the former, a few lanes share each column, and the warp's other lanes take the next columns.
    """
    length = costs.layout.length
    widest = replace(costs, threads_across=WARP, max_vector_size=table.MAX_COLUMN_VECTOR_SIZE)
    for name, lanes, vectors in _splits(widest, length, f"by {widest.vector_size}", menu):
        tiling = widest.in_warps(1, vectors, 0)._replace(threads_across=WARP // lanes)
        for block_size in table.BLOCK_SIZES:
            yield name, tiling._replace(threads_per_row=lanes, block_size=block_size)
    if length > table.MAX_COLUMN_ONLY_IN_WARPS:
        folds = fold_tilings(costs.layout, costs.gpu)
        yield from ((name, tiling) for name, tiling in folds if menu is None or name in menu)


def in_tiles(costs: TilingCosts, menu: Menu = None) -> Named:
    """Yield tilings that move whole tiles of contiguous rows through shared memory."""
    layout = costs.layout
    together = interleaved_rows(layout) * layout.length
    if layout.length > 1 and 0 < together <= table.MAX_INTERLEAVED_ELEMENTS:
        by_elements = replace(costs, max_vector_size=1)
        for name, lanes, elements in _splits(by_elements, layout.length, "in a tile", menu):
            fits = elements * costs.element_registers <= table.MAX_TILE_FRAGMENT_REGISTERS
            if fits and elements >= table.MIN_TILE_ELEMENTS.get(lanes, inf):
                for block_size, size in table.TILE_SIZES:
                    tiling = Tiling("tile", lanes, elements, block_size=block_size)
                    yield name, tiling._replace(staging_bytes=size)


def _splits(
    costs: TilingCosts, needed: int, how: str, menu: Menu
) -> Iterator[tuple[str, int, int]]:
    """Yield (name, lanes, vectors in each lane) for each way to hold a row of `needed` vectors.

    The lanes have room for `lanes * vectors` vectors. The row must fill more than half of that,
    unless it is a single vector. `how` is the end of the kernel's name, such as "by 4".
    """
    most = table.MAX_WARP_FRAGMENT_REGISTERS // (costs.vector_size * costs.element_registers)
    limit = 2 * max(needed, 2)
    for lanes, vectors in product(table.LANES, table.VECTORS_IN_A_LANE):
        if needed <= lanes * vectors < limit and vectors <= most:
            name = f"{lanes}x{vectors} {how}"
            if menu is None or name in menu:
                yield name, lanes, vectors
