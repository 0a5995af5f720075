"""The rules that pick a tiling for columns that are short enough for a warp.

A group's *width* is the bytes that it takes side by side. A wide group coalesces well, and a narrow
one leaves more lanes to go along its columns.
"""

from dataclasses import replace

from .._support.integers import ceil_div, round_up
from . import table
from .build import Tiling
from .config import WARP
from .costs import TilingCosts
from .fold_choices import in_fold


def for_columns(costs: TilingCosts) -> Tiling:
    return columns_in_warp(costs) or in_fold(costs.layout, costs.gpu)


def _by_width(costs: TilingCosts, widths: table.Widths) -> list[TilingCosts]:
    """Return the costs of the widest group that leaves few lanes idle, and of its halves."""
    narrowest, widest = widths
    one_thread = replace(costs, threads_across=1, max_vector_size=table.MAX_COLUMN_VECTOR_SIZE)
    vector_bytes = one_thread.vector_size * costs.itemsize
    needed = ceil_div(costs.layout.kept[0].size, one_thread.vector_size)
    untrimmed = table.READ_ONLY_UNTRIMMED_WIDTH if costs.per_row else table.UNTRIMMED_WIDTH

    def is_too_wide(across: int) -> bool:
        is_padded = round_up(needed, across) > table.MAX_COLUMN_PADDING * needed
        return across >= 2 * needed or across * vector_bytes > (
            min(untrimmed, widest) if is_padded else widest
        )

    most = next((across for across in (32, 16, 8, 4, 2) if not is_too_wide(across)), 1)
    halves = [most >> n for n in range(most.bit_length())]
    acrosses = [across for across in halves if across * vector_bytes >= narrowest] or [most]
    return [replace(one_thread, threads_across=across) for across in acrosses]


def columns_in_warp(costs: TilingCosts) -> Tiling | None:
    """Return a tiling with whole columns in a warp's registers, or None if they are too long.

    A column gets the fewest lanes that keep the fragment small, or else the fewest that hold it.
    """
    is_large_store = not (costs.per_row or costs.is_modest)
    choices = _by_width(costs, table.LARGE_WARP_WIDTHS if is_large_store else table.WARP_WIDTHS)
    widest = choices[0]
    full = widest.fragment_vectors()
    registers = table.SMALL_COLUMN_WARP_REGISTERS if costs.is_small else table.COLUMN_WARP_REGISTERS
    small = min(registers // (widest.vector_size * costs.element_registers), full)
    attempts = [(small, choices)] * (not costs.per_row) + [(full, choices)]
    is_scalar = widest.vector_size == 1
    if not is_scalar:  # Even twice the fragment, in a narrow group, beats a block's barriers.
        doubled = min(2 * full, table.MAX_LONG_WARP_VECTORS)
        attempts.append((doubled, _by_width(costs, table.LONG_WARP_WIDTHS[costs.is_cached])))
    block_size = table.SCALAR_COLUMN_WARP_BLOCK_SIZE if is_scalar else table.WARP_BLOCK_SIZE
    for max_vectors, widths in attempts:
        for lanes in (1, 2, 4, 8, 16, 32):
            across = min(WARP // lanes, widest.threads_across)
            enough = [n for n in table.COLUMN_WARP_VECTORS if n * lanes >= costs.layout.length]
            if enough and enough[0] <= max_vectors and across >= widths[-1].threads_across:
                return replace(widest, threads_across=across).in_warps(lanes, enough[0], block_size)
    return None
