"""The CPU path: the kernels' own operations, in vector instructions and on several threads."""

import ctypes
import struct
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import _threads
from .._layout import Layout, ceil_div, round_up
from .._operations import OPERATIONS
from .._operations.fusion import ENTRIES
from .._types import SIZES
from . import desk
from .code import address_of
from .desk import CACHE_LINE, DESK, Mover, Stages, Walk
from .tiling import Cut, Tiling, tile

# Numba's calling convention puts places for a result and for an exception before the arguments.
_WALK = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * Walk().arguments)
_UNREAD = ctypes.c_void_p()


class Program:
    """A call with all but its addresses and scalars worked out."""

    def __init__(self, layout: Layout, swapped: tuple[bool, ...], in_place: bool) -> None:
        self.threads = _threads.available()
        tiling = tile(layout, self.threads)
        self.nests = _nest(tiling.teams), _nest(tiling.tiles)
        plan, self.desk_bytes = _desk(layout, tiling, swapped, in_place)
        plan["kept"], plan["reduced"] = (nest.ctypes.data for nest in self.nests)
        self.teams, self.parts, self.batch = int(plan["teams"]), tiling.parts, tiling.batch
        self.writes, self.summarises = bool(plan["writes"]), bool(plan["summarises"])
        self.post_bytes = int(plan["summary"] * plan["most_tracks"] * plan["itemsize"])

        head = struct.Struct(f"{len(layout.types)}q{len(layout.fusion.scalars) + 1}d")
        self.fill = struct.Struct(f"{head.format}{DESK.itemsize - head.size}s").pack_into
        self.constants, self.tail = layout.constants, (layout.length, plan.tobytes()[head.size :])
        self.walk, self.unread = _WALK(address_of(Walk())), ctypes.addressof(_UNREAD)

    def run(self, arrays: Sequence[Any], scalars: Sequence[float]) -> None:
        """Compute the results among `arrays`, which are the layout's operands, from the others."""
        given = (*[array.ctypes.data for array in arrays], *self.constants, *scalars, *self.tail)
        tasks, batch = self.teams * self.parts, self.batch
        is_whole = self.parts == 1 or not self.summarises
        if is_whole and tasks <= batch:
            self._walk(given, 0, desk.WHOLE, 0, tasks)
            return
        board = np.empty(0 if is_whole else tasks * self.post_bytes, np.uint8)
        posts = board.ctypes.data

        # A thread that has this function keeps alive the memory that the addresses point to.
        def walk_batch(phase: int, n: int, owners: Any = (arrays, board)) -> None:
            self._walk(given, posts, phase, n * batch, min((n + 1) * batch, tasks))

        def share(phase: int) -> None:
            _threads.share(partial(walk_batch, phase), ceil_div(tasks, batch), self.threads)

        share(desk.WHOLE if is_whole else desk.FIRST)
        if not is_whole:
            self._walk(given, posts, desk.MIDDLE, 0, self.teams)
            if self.writes:
                share(desk.LAST)

    def _walk(self, given: tuple[Any, ...], board: int, phase: int, first: int, last: int) -> None:
        if _own.size < self.desk_bytes:
            _own.grow(self.desk_bytes)
        self.fill(_own.memory, 0, *given)
        self.walk(self.unread, self.unread, _own.address, board, phase, first, last)


class _DeskMemory(threading.local):
    """Each thread keeps its own from call to call."""

    size = 0

    def grow(self, size: int) -> None:
        memory: Any = np.empty(size + CACHE_LINE, np.uint8)
        memory = memory[-memory.ctypes.data % CACHE_LINE :]
        self.memory, self.address, self.size = memory, memory.ctypes.data, size


_own = _DeskMemory()


def _desk(
    layout: Layout, tiling: Tiling, swapped: tuple[bool, ...], in_place: bool
) -> tuple[Any, int]:
    """Return what every desk of the call starts with, and the size of a desk."""
    operation, fusion, real = OPERATIONS[layout.operation], layout.fusion, layout.real
    stages = Stages(layout.operation, fusion, real, tiling.along)
    names, tracks, plan = stages.names, tiling.teams.step, np.zeros((), DESK)
    types = [">" * other + name for name, other in zip(layout.types, swapped, strict=False)]
    types += ["address"] * fusion.causal

    free = round_up(DESK.itemsize, CACHE_LINE)
    for k, name in enumerate(names):
        role, held, has_memory = _role(stages, name), stages.type_of(name), k < len(types)
        stored = types[k] if has_memory else "float64"
        across, along = (cut.run.strides[k] if has_memory else 0 for cut in tiling[1:3])
        is_tile = role not in (desk.ROW, desk.REPORT)
        inner_stride = along if tiling.along and is_tile else across
        plan["role"][k], plan["is_scalar"][k], plan["size"][k] = role, not has_memory, SIZES[held]
        plan["track_stride"][k], plan["element_stride"][k] = across, along
        # A loop that reads and writes the same memory would fall back to one element at a time.
        plan["direct"][k] = (stored, inner_stride) == (held, SIZES[held]) and not (
            in_place and name == "out"
        )
        if role != desk.PLANE:
            ends = (held, stored) if role in (desk.RESULT, desk.REPORT) else (stored, held)
            plan["mover"][k] = address_of(Mover(*ends))
        plan["buffer"][k] = free
        free += round_up(tracks * (tiling.tiles.step if is_tile else 1) * SIZES[held], CACHE_LINE)

    summary, tiles = operation.summary_size(fusion), tiling.tiles.pieces
    numbers = {
        "operands": len(names),
        "lines": free,
        "stages": address_of(stages),
        "copy": address_of(Mover(real, real)) if tiling.parts > 1 else 0,
        "itemsize": SIZES[real],
        "summary": summary,
        "along": tiling.along,
        "summarises": "peak" not in fusion.arrays,
        "writes": not operation.per_row,
        "targets": names.index("targets") if operation.per_row and "targets" in names else 0,
        "length": layout.length,
        "teams": tiling.teams.pieces,
        "most_tracks": tracks,
        "tiles": tiles,
        "parts": tiling.parts,
        "span": tiling.span,
    }
    for name, value in numbers.items():
        plan[name] = value
    return plan, free + (desk.STACK + summary * (tiles.bit_length() + 1)) * desk.LINE * SIZES[real]


def _role(stages: Stages, name: str) -> int:
    if name == "out":
        return desk.REPORT if OPERATIONS[stages.operation].per_row else desk.RESULT
    if name in stages.names[-2:]:
        return desk.PLANE
    if name in stages.fusion.reports:
        return desk.REPORT
    return desk.ENTRY if name in ENTRIES or name.startswith("input") else desk.ROW


def _nest(cut: Cut) -> Any:
    """Return the table that `compiled.walk.locate` reads."""
    table = np.zeros((1 + len(cut.dimensions), 1 + desk.MOST_OPERANDS), np.int64)
    table[0, :4] = len(cut.dimensions), cut.chosen, cut.step, cut.run.size
    for d, (count, (_, strides)) in enumerate(zip(cut.counts, cut.dimensions, strict=True)):
        table[1 + d, : 1 + len(strides)] = count, *strides
    return table
