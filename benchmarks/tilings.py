"""Every sensible way to tile a layout: the space that the tuning table is picked from."""

import contextlib
from itertools import product

from numba_softmax._plan.alignment import align, interleaved_rows
from numba_softmax._plan.build import (
    Tiling,
    build,
    part_length_of,
    resident_blocks,
    vectors_in,
)
from numba_softmax._plan.config import WARP
from numba_softmax._problem.layout import VECTOR_BYTES
from numba_softmax._support.integers import ceil_div, round_up

POWERS = (1, 2, 4, 8, 16, 32)
COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)


def plans(layout, gpu):
    """Return a plan for each tiling that the layout and the GPU allow."""
    found = {}
    vector_sizes = (
        (8, 4) if layout.is_columns and align(layout, True).vector_size == 8 else (VECTOR_BYTES,)
    )
    groups = [
        tiling._replace(max_vector_size=widest)
        for widest in vector_sizes
        for across in _acrosses(layout, widest)
        for tiling in _groups(layout, gpu, across, widest)
    ]
    for tiling in (*_tiles(layout), *groups):
        with contextlib.suppress(ValueError):
            found[tiling] = build(layout, gpu, tiling)
    return found


def _acrosses(layout, widest):
    if not layout.is_columns:
        return [0]
    needed = ceil_div(layout.kept[0].size, align(layout, True, widest).vector_size)
    return [a for a in POWERS if min(needed, 4) <= a < 2 * needed]


def _element_registers(layout):
    """Registers that one element takes, over all inputs."""
    return len(layout.operation.inputs) * (2 if layout.acc_dtype == "float64" else 1)


def _tiles(layout):
    if not 0 < interleaved_rows(layout) * layout.length <= 8192:
        return
    for lanes in POWERS:
        vectors = next((count for count in COUNTS[1:] if count * lanes >= layout.length), 0)
        if vectors and vectors * _element_registers(layout) <= 32 and (vectors > 4 or lanes == 1):
            for threads, size in product((64, 128, 256), (2048, 4096, 8192, 16384)):
                yield Tiling("tile", lanes, vectors, block_size=threads, staging_bytes=size)


def _groups(layout, gpu, across, widest):
    alignment = align(layout, across > 0, widest)
    side = max(across, 1)
    along = 1 if across else alignment.vector_size
    vector_registers = alignment.vector_size * _element_registers(layout)
    groups = ceil_div(layout.rows, side * alignment.vector_size if across else 1)

    def part_vectors(parts, in_warp=False):
        return vectors_in(
            part_length_of(layout.length, parts, along), along, alignment, in_warp=in_warp
        )

    def registers(vectors):
        used = vectors * vector_registers
        return (64,) if used < 32 else (64, 80) if used == 32 else (128,)

    for lanes in (lanes for lanes in POWERS if lanes * side <= WARP):
        vectors = next((count for count in COUNTS if count * lanes >= part_vectors(1, True)), 0)
        if 0 < vectors * vector_registers <= 64 and lanes < 2 * part_vectors(1, True):
            for threads in (64, 128, 256):
                yield Tiling(
                    "registers",
                    lanes,
                    vectors,
                    across,
                    block_size=threads,
                    registers=registers(vectors)[-1],
                )
    if part_vectors(1) * side <= WARP:
        return

    splits = [(1, "cluster")]
    if part_vectors(1) * side > 512:
        splits += [
            (parts, "cluster")
            for parts in (2, 3, 4, 6, 8, 12, 16)
            if part_vectors(parts) * side >= 128
        ]
        fills = {int(gpu.sm_count * each / groups) for each in (0.25, 0.5, 1, 2, 3, 4, 8)}
        splits += [
            (parts, sync)
            for parts in fills
            if parts > 1 and part_vectors(parts) * side >= 64
            for sync in ("grid", "launches")
        ]
    for (parts, sync), vectors in product(splits, POWERS):
        tiling = Tiling("registers", 0, vectors, across, parts, sync, block_size=0)
        if (8 if groups < 1024 and not across else 16) <= vectors * vector_registers <= 64:
            lanes = round_up(ceil_div(part_vectors(parts), vectors), WARP // side)
            yield from (
                tiling._replace(threads_per_row=lanes, registers=r) for r in registers(vectors)
            )
        if not 16 <= vectors * vector_registers <= 32 or vectors > 16:
            continue
        for threads in (64, 128, 192, 256, 512, 1024):
            tiling = tiling._replace(threads_per_row=threads // side)
            fragments = part_vectors(parts) / (tiling.threads_per_row * vectors)
            if 1.5 <= fragments <= 32:
                yield tiling._replace(storage="shared")
            crowded = groups >= resident_blocks(gpu, threads, 64) * 4
            if fragments >= 1.5 and not (parts > 1 and crowded):
                yield tiling._replace(storage="streamed")
                for blocks in (1, 2, 4):  # On each SM.
                    room = gpu.shared_bytes // blocks - 12288
                    if 256 <= threads * blocks <= 1024 and part_vectors(parts) * side * 16 > room:
                        yield tiling._replace(storage="partly_shared", staging_bytes=room)
