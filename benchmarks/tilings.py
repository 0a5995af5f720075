"""Every sensible way to tile a layout: the space that the tuning table is picked from."""

import contextlib
from itertools import product

from numba_softmax._layout import VECTOR_BYTES
from numba_softmax._plan.alignment import align, slab_rows
from numba_softmax._plan.build import (
    Tiling,
    build,
    ceil_div,
    resident_blocks,
    round_up,
    slots_for,
    span_of,
)
from numba_softmax._plan.variant import WARP

POWERS = (1, 2, 4, 8, 16, 32)
COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)


def plans(layout, gpu):
    """Return a plan for each tiling that the layout and the GPU allow."""
    found = {}
    widths = (8, 4) if layout.columns and align(layout, True).width == 8 else (VECTOR_BYTES,)
    teams = [
        tiling._replace(widest=widest)
        for widest in widths
        for across in _acrosses(layout, widest)
        for tiling in _teams(layout, gpu, across, widest)
    ]
    for tiling in (*_tiles(layout), *teams):
        with contextlib.suppress(ValueError):
            found[tiling] = build(layout, gpu, tiling)
    return found


def _acrosses(layout, widest):
    if not layout.columns:
        return [0]
    needed = ceil_div(layout.kept[0].size, align(layout, True, widest).width)
    return [a for a in POWERS if min(needed, 4) <= a < 2 * needed]


def _words(layout):
    """Registers that one element takes, over all inputs."""
    return layout.inputs * (2 if layout.real == "float64" else 1)


def _tiles(layout):
    if not 0 < slab_rows(layout) * layout.length <= 8192:
        return
    for lanes in POWERS:
        vectors = next((count for count in COUNTS[1:] if count * lanes >= layout.length), 0)
        if vectors and vectors * _words(layout) <= 32 and (vectors > 4 or lanes == 1):
            for threads, size in product((64, 128, 256), (2048, 4096, 8192, 16384)):
                yield Tiling("tile", lanes, vectors, threads=threads, room=size)


def _teams(layout, gpu, across, widest):
    alignment, side = align(layout, across > 0, widest), max(across, 1)
    along, words = 1 if across else alignment.width, alignment.width * _words(layout)
    teams = ceil_div(layout.rows, side * alignment.width if across else 1)

    def slots(parts, in_warp=False):
        return slots_for(span_of(layout.length, parts, along), along, alignment, in_warp)

    def registers(vectors):
        return (64,) if vectors * words < 32 else (64, 80) if vectors * words == 32 else (128,)

    for lanes in (lanes for lanes in POWERS if lanes * side <= WARP):
        vectors = next((count for count in COUNTS if count * lanes >= slots(1, True)), 0)
        if 0 < vectors * words <= 64 and lanes < 2 * slots(1, True):
            for threads in (64, 128, 256):
                yield Tiling(
                    "registers",
                    lanes,
                    vectors,
                    across,
                    threads=threads,
                    registers=registers(vectors)[-1],
                )
    if slots(1) * side <= WARP:
        return

    splits = [(1, "cluster")]
    if slots(1) * side > 512:
        splits += [
            (parts, "cluster") for parts in (2, 3, 4, 6, 8, 12, 16) if slots(parts) * side >= 128
        ]
        fills = {int(gpu.processors * each / teams) for each in (0.25, 0.5, 1, 2, 3, 4, 8)}
        splits += [
            (parts, meeting)
            for parts in fills
            if parts > 1 and slots(parts) * side >= 64
            for meeting in ("grid", "launches")
        ]
    for (parts, meeting), vectors in product(splits, POWERS):
        tiling = Tiling("registers", 0, vectors, across, parts, meeting, threads=0)
        if (8 if teams < 1024 and not across else 16) <= vectors * words <= 64:
            lanes = round_up(ceil_div(slots(parts), vectors), WARP // side)
            yield from (tiling._replace(lanes=lanes, registers=r) for r in registers(vectors))
        if not 16 <= vectors * words <= 32 or vectors > 16:
            continue
        for threads in (64, 128, 192, 256, 512, 1024):
            tiling = tiling._replace(lanes=threads // side)
            chunks = slots(parts) / (tiling.lanes * vectors)
            if 1.5 <= chunks <= 32:
                yield tiling._replace(holding="shared")
            crowded = teams >= resident_blocks(gpu, threads, 64) * 4
            if chunks >= 1.5 and not (parts > 1 and crowded):
                yield tiling._replace(holding="stream")
                for blocks in (1, 2, 4):  # On each processor.
                    room = gpu.shared_bytes // blocks - 12288
                    if 256 <= threads * blocks <= 1024 and slots(parts) * side * 16 > room:
                        yield tiling._replace(holding="spill", room=room)
