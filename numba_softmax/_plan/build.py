"""From a tiling, which says how rows are shared out, to the launches that carry it out."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .._layout import VECTOR_BYTES, Layout, ceil_div, round_up
from .._operations import OPERATIONS
from .alignment import Alignment, align, slab_rows
from .variant import LINE, SHARED_HEADER, WARP, Holding, Nest, Phase, Problem, Scope, Variant

REGISTER_FILE = 65536
MOST_THREADS = 1024


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, int]
    processors: int
    shared_bytes: int  # The most that one block may ask for.
    cluster: int  # The most blocks in a cluster; 1 where there are no clusters.


class Tiling(NamedTuple):
    """The free choices in a plan: what the tuning table sets and the sweep varies."""

    holding: Holding
    lanes: int  # Threads of one block along a row.
    vectors: int  # Vectors that each holds at once.
    across: int = 0  # Threads side by side on neighbouring columns; 0 puts vectors along rows.
    parts: int = 1  # Blocks that share a row,
    meeting: Literal["cluster", "grid", "launches"] = "cluster"  # and how they meet.
    threads: int = 128  # In a block of teams that each fit in a warp; 0 gives each team a block.
    room: int = (
        0  # Bytes of shared memory for a tile, or for the part of a row that does not spill.
    )
    widest: int = VECTOR_BYTES  # A limit on the elements in a vector.
    registers: int = 64
    overlap: bool = True  # Start while the stream's previous kernel drains, where the GPU can.


class Launch(NamedTuple):
    variant: Variant
    grid: tuple[int, int]  # Teams, and parts of each.
    threads: int
    shared_bytes: int
    overlap: bool


@dataclass(frozen=True, repr=False)
class Plan:
    """How a call is computed. `kernel` names the kernel and `repr` says why."""

    kernel: str
    reason: str
    launches: tuple[Launch, ...] = ()
    problem: Problem | None = None
    scratch_bytes: int = 0
    constants: int = 0  # How many of the problem's addresses are the same in every call.

    def __repr__(self) -> str:
        return f"Plan({self.kernel}: {self.reason})"


def span_of(length: int, parts: int, along: int) -> int:
    """Return the elements in each part of a row; parts meet on a cache line's worth of vectors."""
    return length if parts == 1 else round_up(ceil_div(length, parts), LINE * along)


def slots_for(span: int, along: int, alignment: Alignment, in_warp: bool) -> int:
    """Return the vectors that a team must have room for. A block starts on a cache line."""
    return max(span // along, 1) + (LINE - 1 if alignment.ragged and not in_warp else 0)


def build(layout: Layout, gpu: Gpu, tiling: Tiling) -> Plan:
    """Return the plan for `tiling`, or raise a ValueError that names the limit it breaks."""
    tiled = tiling.holding == "tile"
    columns, across = tiling.across > 0, max(tiling.across, 1)
    alignment = align(layout, columns, 1 if tiled else tiling.widest)
    along = 1 if columns else alignment.width
    span = span_of(layout.length, tiling.parts, along)
    parts = ceil_div(layout.length, span) if tiling.meeting != "cluster" else tiling.parts
    scope = _scope(tiling, across)
    in_warp = scope == "warp"
    lanes = tiling.lanes if in_warp else WARP // across
    threads = tiling.threads if in_warp else across * tiling.lanes
    pieces = ceil_div(slots_for(span, along, alignment, in_warp), lanes * tiling.vectors)
    chunks = ceil_div(pieces * lanes, tiling.lanes)
    variant = Variant(
        layout.operation,
        layout.fusion,
        layout.types,
        (len(layout.kept), len(layout.reduced)),
        gpu.capability,
        tiling.holding,
        scope,
        "whole",
        columns,
        alignment.modes,
        alignment.width,
        tiling.vectors,
        ceil_div(alignment.loose, lanes),
        lanes,
        across,
        tiling.registers,
    )

    (inner, *outer), together = layout.kept, across * variant.tracks
    kept = Nest.of([inner._replace(size=round_up(inner.size, together)), *outer])
    teams = math.prod(kept.shape) // together
    if in_warp:
        threads = min(threads, round_up(teams * across * lanes, WARP))
    blocks = ceil_div(teams * across * lanes, threads) if in_warp else teams
    piece_bytes, shelved = WARP * tiling.vectors * variant.inputs * VECTOR_BYTES, chunks
    if tiling.holding == "spill":
        shelved = min(tiling.room * WARP // (piece_bytes * threads), chunks)
    if tiled:
        span, pitch = _tile(layout, tiling)
        blocks, shared = ceil_div(teams, span), len(layout.sizes) * pitch
    else:
        boards = 0 if in_warp else max(threads // WARP, parts if scope == "cluster" else 0)
        pitch = round_up(boards * variant.line_bytes, SHARED_HEADER)
        shelves = min(pieces, shelved * threads // WARP) * piece_bytes
        shared = 2 * pitch + (shelves if tiling.holding in ("shared", "spill") else 0)

    overlap = tiling.overlap and gpu.capability >= (9, 0)
    launch = Launch(variant, (blocks, parts), threads, SHARED_HEADER + shared, overlap)
    _check(layout, gpu, tiling, launch, chunks)
    problem = Problem(
        scratch=0,
        scalars=(0.0,) * len(layout.fusion.scalars),
        addresses=(0,) * (len(layout.types) - len(layout.constants)) + layout.constants,
        rows=teams * together,
        inner=inner.size,
        length=layout.length,
        parts=parts,
        span=span,
        chunks=chunks,
        shelved=shelved,
        pitch=pitch,
        kept=kept,
        axis=Nest.of(layout.reduced),
    )
    scratch = blocks * parts * variant.line_bytes if scope == "grid" else 0
    launches = _launches(launch, tiling)
    name, reason = _name(layout, variant), _reason(layout, launches)
    return Plan(name, reason, launches, problem, scratch, len(layout.constants))


def resident_blocks(gpu: Gpu, threads: int, registers: int, shared_bytes: int = 0) -> int:
    """Return how many blocks are sure to be running at once, as a grid-wide sync needs."""
    most_threads = 2048 if gpu.capability in ((8, 0), (9, 0), (10, 0)) else MOST_THREADS
    by_shared = (gpu.shared_bytes + 1024) // (shared_bytes + 1024)  # The driver keeps 1 KiB.
    by_registers = 4 * (REGISTER_FILE // 4 // (WARP * registers)) // (threads // WARP)
    return gpu.processors * min(most_threads // threads, by_registers, by_shared, 16)


def _scope(tiling: Tiling, across: int) -> Scope:
    if tiling.parts > 1:
        return "cluster" if tiling.meeting == "cluster" else "grid"
    return "warp" if across * tiling.lanes <= WARP and tiling.threads else "block"


def _tile(layout: Layout, tiling: Tiling) -> tuple[int, int]:
    """Return the rows in a tile, and the bytes that one operand's tile takes at any alignment."""
    slab = slab_rows(layout)
    if not slab:
        raise ValueError("a tile needs operands without gaps")
    row_bytes, teams = layout.length * max(layout.sizes), tiling.threads // tiling.lanes
    rounds = max(round(tiling.room / (row_bytes * teams)), 1)
    rows = max(rounds * teams // slab, 1) * slab
    return rows, round_up(rows * row_bytes, VECTOR_BYTES) + VECTOR_BYTES


def _check(layout: Layout, gpu: Gpu, tiling: Tiling, launch: Launch, chunks: int) -> None:
    variant, (blocks, parts), threads, shared_bytes, _ = launch
    if threads % WARP or threads > min(MOST_THREADS, REGISTER_FILE // variant.registers):
        raise ValueError(f"a block cannot have {threads} threads of {variant.registers} registers")
    if blocks >= 2**31:
        raise ValueError("a grid has fewer than 2**31 blocks")
    if shared_bytes > gpu.shared_bytes:
        raise ValueError(f"a block has {gpu.shared_bytes} bytes of shared memory")
    if chunks > 1 and variant.holding in ("registers", "tile"):
        raise ValueError("the row does not fit in the team's registers")
    if variant.holding in ("shared", "spill") and not can_shelve(
        layout, variant.modes, variant.width
    ):
        raise ValueError("shared memory takes whole aligned vectors of floats")
    if variant.scope == "cluster" and parts > gpu.cluster:
        raise ValueError(f"a cluster cannot have {parts} blocks")
    if variant.scope == "grid" and tiling.meeting == "launches" and variant.holding != "stream":
        raise ValueError("nothing stays on the chip between two launches")
    if variant.scope == "grid" and tiling.meeting == "grid":
        most = resident_blocks(gpu, threads, variant.registers, shared_bytes)
        if blocks * parts > most:
            raise ValueError(f"a grid that meets has at most {most} blocks")


def can_shelve(layout: Layout, modes: tuple[str, ...], width: int) -> bool:
    """Whether the inputs can go straight to shared memory, and are needed there again."""
    operation = OPERATIONS[layout.operation]
    return not operation.per_row and all(
        modes[k] == "vector" and layout.sizes[k] * width == VECTOR_BYTES
        for k in range(len(operation.inputs))
    )


def _launches(launch: Launch, tiling: Tiling) -> tuple[Launch, ...]:
    variant, (blocks, parts) = launch.variant, launch.grid
    if variant.scope != "grid":
        return (launch,)
    if tiling.meeting == "grid":
        return (launch._replace(overlap=False),)
    writers = 1 if OPERATIONS[variant.operation].per_row else parts
    phases: dict[Phase, int] = {"first": parts, "second": writers}
    return tuple(
        launch._replace(variant=variant._replace(phase=phase), grid=(blocks, count))
        for phase, count in phases.items()
    )


def _name(layout: Layout, variant: Variant) -> str:
    if variant.columns or (variant.holding == "tile" and slab_rows(layout) > 1):
        return "strided"
    if variant.scope in ("cluster", "grid"):
        return "cluster" if variant.scope == "cluster" else "cooperative"
    return "online" if variant.holding in ("stream", "spill") else variant.scope


def _reason(layout: Layout, launches: tuple[Launch, ...]) -> str:
    variant, (blocks, parts), threads, _, _ = launches[0]
    home = {
        "registers": "stays in the registers of",
        "shared": "stays in the shared memory of",
        "spill": "partly stays in the shared memory of, and partly is streamed through,",
        "stream": "is streamed through",
        "tile": "arrives in a tile of its neighbours and stays in the registers of",
    }[variant.holding]
    team = {
        "warp": f"{variant.lanes} of a warp's lanes",
        "block": "one block",
        "cluster": f"a cluster of {parts} blocks",
        "grid": f"{parts} blocks that meet "
        + ("between two launches" if len(launches) > 1 else "at a grid-wide sync"),
    }[variant.scope]
    beside = f", {variant.across * variant.tracks} side by side" if variant.columns else ""
    return (
        f"{layout.rows} {'columns' if layout.columns else 'rows'} of {layout.length} "
        f"{layout.types[0]}; each {home} {team}{beside}; {blocks * parts} blocks of {threads} "
        f"threads, {variant.vectors} x {variant.width} elements a thread at a time"
    )
