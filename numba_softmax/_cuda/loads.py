"""From memory to a thread's values. Types, ragged ends and the options on logits stop here."""

from typing import NamedTuple

from .._layout import VECTOR_BYTES
from .._operations import OPERATIONS, Function, Hook
from .._plan.variant import Problem, Variant
from .entries import entry_reader
from .places import Places, addresser
from .share import Share, Values
from .target import device, memory, primitives

divide, unrolled = primitives.divide, primitives.unrolled
LAST_USE = "global.cs"  # Global memory, marked as the first to leave the cache.


class Loads(NamedTuple):
    load: Function  # (problem, share, chunk, values)
    load_edges: Function  # (problem, share, values)
    reload: Function  # As `load`, but for the last time, so the cache need not keep it
    shelve: Function  # (problem, share, chunk): start copying it to shared memory
    unshelve: Function  # As `load`, but from there


def loads_for(variant: Variant, places: Places, prepare: Hook | None) -> Loads:
    def each_input(step_for: Function, count: int, *options: str) -> list[Function]:
        steps = [step_for(variant, places, k, *options) for k in range(variant.inputs)]
        return [step for step in steps for _ in range(count)]

    # The options follow once all of the input is on its way.
    fuse, fuse_edges = _fusers(variant, places, prepare) if prepare else ([], [])
    load, reload, unshelve = (
        unrolled(each_input(_loader, variant.vectors, source) + fuse)
        for source in (variant.space, LAST_USE, "shelf")
    )
    load_edges = unrolled(each_input(_edge_loader, variant.edges) + fuse_edges)
    return Loads(
        load, load_edges, reload, unrolled(each_input(_shelver, variant.vectors)), unshelve
    )


def _loader(variant: Variant, places: Places, k: int, source: str) -> Function:
    """Return the step that loads one vector of input `k`, from its shelf or from a memory space."""
    width, vectors, tracks, along = variant.width, variant.vectors, variant.tracks, variant.along
    (vector, seen, _, shelf), address, mode = places, addresser(variant, k), variant.modes[k]
    shelved, causal = source == "shelf", variant.fusion.causal
    run = 1 if mode == "scalar" else width
    space, padding = "shared" if shelved else source, _padding(variant, k)
    read = memory.reader(space, variant.types[k], run, variant.real, padding, mode == "shifted")

    @device
    def load(step: int, problem: Problem, share: Share, chunk: int, values: Values) -> None:
        v = step - k * vectors
        index, wanted = vector(share, chunk, v)
        if causal:
            wanted &= seen(problem, share, index)
        for start in range(0, width, run):
            if shelved:
                loaded = read(shelf(problem, chunk, v, k), wanted)
            else:
                loaded = read(address(problem, share, index, start), wanted)
            for e in range(run):
                i, track = divide(start + e, tracks)
                values[k, track, v * along + i] = loaded[e]

    return load


def _edge_loader(variant: Variant, places: Places, k: int) -> Function:
    edges, body, edge, address = variant.edges, variant.body, places.edge, addresser(variant, k)
    read = memory.reader("global", variant.types[k], 1, variant.real, _padding(variant, k))

    @device
    def load_edge(step: int, problem: Problem, share: Share, values: Values) -> None:
        slot = step - k * edges
        index, wanted = edge(share, slot)
        values[k, 0, body + slot] = read(address(problem, share, index, 0), wanted)[0]

    return load_edge


def _padding(variant: Variant, k: int) -> float:
    return 0.0 if k else OPERATIONS[variant.operation].padding


def _shelver(variant: Variant, places: Places, k: int) -> Function:
    (vector, seen, _, shelf), address = places, addresser(variant, k)
    vectors, causal = variant.vectors, variant.fusion.causal
    copy = memory.copier("shared", "global", VECTOR_BYTES, variant.capability)

    @device
    def shelve(step: int, problem: Problem, share: Share, chunk: int) -> None:
        v = step - k * vectors
        index, wanted = vector(share, chunk, v)
        if causal:
            wanted &= seen(problem, share, index)
        copy(shelf(problem, chunk, v, k), address(problem, share, index, 0), wanted)

    return shelve


def _fusers(variant: Variant, places: Places, hook: Hook) -> tuple[list[Function], list[Function]]:
    """Return the steps that turn the one input's loaded vectors, and its edges, into logits."""
    vectors, edges, along, body = variant.vectors, variant.edges, variant.along, variant.body
    (vector, seen, edge, _), prepare, causal = places, hook.function, variant.fusion.causal
    read_entries, read_entry = (entry_reader(variant, hook, n) for n in (variant.width, 1))
    tracks, weighted = variant.tracks, variant.held[0] > 1

    @device
    def fuse_one(
        e: int, first: int, inside: bool, entries: Values, rows: Values, values: Values
    ) -> None:
        i, track = divide(e, tracks)
        logit, weight = prepare(values[0, track, first + i], inside, entries[e], rows[track])
        values[0, track, first + i] = logit
        if weighted:
            values[1, track, first + i] = weight

    fuse_each = unrolled([fuse_one] * variant.width)

    @device
    def fuse(step: int, problem: Problem, share: Share, chunk: int, values: Values) -> None:
        v = step - vectors
        index, wanted = vector(share, chunk, v)
        if causal:
            wanted &= seen(problem, share, index)
        entries = read_entries(problem, share, (index, 0), wanted)
        fuse_each(v * along, wanted, entries, share.rows, values)

    @device
    def fuse_edge(step: int, problem: Problem, share: Share, values: Values) -> None:
        slot = step - edges
        index, wanted = edge(share, slot)
        entries = read_entry(problem, share, (index, 0), wanted)
        fuse_one(0, body + slot, wanted, entries, share.rows, values)

    return [fuse] * vectors, [fuse_edge] * edges
