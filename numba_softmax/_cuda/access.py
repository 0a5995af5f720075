"""Moving a thread's share between memory and its values. Types and ragged ends stop here."""

from typing import Any, NamedTuple

from .._layout import VECTOR_BYTES
from .._operations import OPERATIONS, Function, Pair, Real, Steps, Values
from .._plan.variant import WARP, Problem, Variant
from .._types import DTYPES, SIZES
from .share import Share, offset_of, region
from .target import cuda, device, memory, primitives

divide, narrow, unrolled = primitives.divide, primitives.narrow, primitives.unrolled
LAST_USE = "global.cs"  # Global memory, marked as the first to leave the cache.
Rules = tuple[Pair, ...]


class Access(NamedTuple):
    load: Function  # (problem, share, chunk, values)
    load_edges: Function  # (problem, share, values)
    store: Function  # (problem, share, chunk, values, rules)
    store_rest: Function  # (problem, share, values, rules): the edges, or the per-row results
    reload: Function  # As `load`, but for the last time, so the cache need not keep it
    shelve: Function  # (problem, share, chunk): start copying it to shared memory
    unshelve: Function  # As `load`, but from there


class Places(NamedTuple):
    """Where a thread's elements are."""

    vector: Function  # (share, chunk, v) -> index, and whether the row has it
    edge: Function  # (share, slot) -> the same
    shelf: Function  # (problem, chunk, v, operand) -> address in shared memory


def access(variant: Variant, steps: Steps) -> Access:
    places = _places(variant)

    def each_input(step_for: Function, count: int, *options: Any) -> Function:
        steps = [step_for(variant, places, k, *options) for k in range(variant.inputs)]
        return unrolled([step for step in steps for _ in range(count)])

    if OPERATIONS[variant.operation].per_row:
        store, store_rest = unrolled([]), _row_storer(variant, steps)
    else:
        store, store_rest = _storers(variant, steps, places)
    return Access(
        each_input(_loader, variant.vectors, "shared" if variant.holding == "tile" else "global"),
        each_input(_edge_loader, variant.edges),
        store,
        store_rest,
        each_input(_loader, variant.vectors, LAST_USE),
        each_input(_shelver, variant.vectors),
        each_input(_loader, variant.vectors, "shelf"),
    )


def _places(variant: Variant) -> Places:
    lanes, vectors, along, inputs = variant.lanes, variant.vectors, variant.along, variant.inputs
    starts_early = variant.edges > 0 and variant.scope != "warp"

    @device
    def vector(share: Share, chunk: int, v: int) -> tuple[int, bool]:
        first = share.first + chunk * share.stride
        wanted = v * lanes < narrow(min(share.vectors - first, vectors * lanes))
        if starts_early:
            wanted &= (v > 0) | (first >= 0)
        return share.body + first * along + v * lanes * along, wanted

    @device
    def edge(share: Share, slot: int) -> tuple[int, bool]:
        index = share.begin + slot * lanes + share.rank
        index += share.vectors * along if index >= share.body else 0
        return index, (index < share.end) & (share.rank < lanes)

    @device
    def shelf(problem: Problem, chunk: int, v: int, operand: int) -> Any:
        warp, lane = divide(chunk * cuda.blockDim.x + cuda.threadIdx.x, WARP)
        first = region(problem, 2) + (warp * inputs * vectors * WARP + lane) * VECTOR_BYTES
        return first + (operand * vectors + v) * WARP * VECTOR_BYTES

    return Places(vector, edge, shelf)


def _addresser(variant: Variant, operand: int) -> Function:
    """Return a function that gives the address of element `e` of the vector at `index`."""
    columns, itemsize = variant.columns, SIZES[variant.types[operand]]
    packed = not columns and variant.ranks[1] == 1 and variant.modes[operand] != "scalar"

    @device
    def address(problem: Problem, share: Share, index: int, e: int) -> Any:
        origin = share.origins[operand]
        if packed:  # A constant stride lets all of a thread's accesses share one address register.
            return origin + index * itemsize
        if columns:
            origin += e * problem.kept.strides[operand][0]
            return origin + offset_of(index, problem.axis, operand)
        return origin + offset_of(index + e, problem.axis, operand)

    return address


def _loader(variant: Variant, places: Places, k: int, source: str) -> Function:
    """Return the step that loads one vector of input `k`, from its shelf or from a memory space."""
    width, vectors, tracks, along = variant.width, variant.vectors, variant.tracks, variant.along
    (vector, _, shelf), address, mode = places, _addresser(variant, k), variant.modes[k]
    shelved, run = source == "shelf", 1 if mode == "scalar" else width
    space, padding = "shared" if shelved else source, OPERATIONS[variant.operation].padding
    read = memory.reader(space, variant.types[k], run, variant.real, padding, mode == "shifted")

    @device
    def load(step: int, problem: Problem, share: Share, chunk: int, values: Values) -> None:
        v = step - k * vectors
        index, wanted = vector(share, chunk, v)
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
    edges, body, edge, address = variant.edges, variant.body, places.edge, _addresser(variant, k)
    padding = OPERATIONS[variant.operation].padding
    read = memory.reader("global", variant.types[k], 1, variant.real, padding)

    @device
    def load_edge(step: int, problem: Problem, share: Share, values: Values) -> None:
        slot = step - k * edges
        index, wanted = edge(share, slot)
        values[k, 0, body + slot] = read(address(problem, share, index, 0), wanted)[0]

    return load_edge


def _shelver(variant: Variant, places: Places, k: int) -> Function:
    vectors, (vector, _, shelf), address = variant.vectors, places, _addresser(variant, k)
    copy = memory.copier("shared", "global", VECTOR_BYTES, variant.capability)

    @device
    def shelve(step: int, problem: Problem, share: Share, chunk: int) -> None:
        v = step - k * vectors
        index, wanted = vector(share, chunk, v)
        copy(shelf(problem, chunk, v, k), address(problem, share, index, 0), wanted)

    return shelve


def _storers(variant: Variant, steps: Steps, places: Places) -> tuple[Function, Function]:
    """Return `store` and `store_rest` for a result with one value for each element."""
    tracks, along, body, k = variant.tracks, variant.along, variant.body, variant.inputs
    (vector, edge, _), address = places, _addresser(variant, k)
    result, real = steps.result, DTYPES[variant.real].type
    # Results must not push out of the cache what a second pass has yet to read.
    space = {"tile": "shared", "stream": LAST_USE, "spill": LAST_USE}.get(variant.holding, "global")
    write = memory.writer(space, variant.types[k], variant.width, variant.real, variant.capability)
    write_edge = memory.writer(space, variant.types[k], 1, variant.real, variant.capability)

    @device
    def element(e: int, v: int, values: Values, rules: Rules, scale: Real) -> Real:
        i, track = divide(e, tracks)
        return result(track, values, v * along + i, rules[track], scale)

    results = unrolled([element] * variant.width)

    @device
    def store(
        v: int, problem: Problem, share: Share, chunk: int, values: Values, rules: Rules
    ) -> None:
        index, wanted = vector(share, chunk, v)
        write(
            address(problem, share, index, 0),
            wanted,
            results(v, values, rules, real(problem.scale)),
        )

    @device
    def store_edge(slot: int, problem: Problem, share: Share, values: Values, rules: Rules) -> None:
        index, wanted = edge(share, slot)
        value = result(0, values, body + slot, rules[0], real(problem.scale))
        write_edge(address(problem, share, index, 0), wanted, (value,))

    return unrolled([store] * variant.vectors), unrolled([store_edge] * variant.edges)


def _row_storer(variant: Variant, steps: Steps) -> Function:
    """Return `store_rest` for a result with one value for each row."""
    k, result, real = variant.inputs, steps.result, DTYPES[variant.real].type
    write = memory.writer("global", variant.types[k], 1, variant.real, variant.capability)

    @device
    def store_row(track: int, problem: Problem, share: Share, values: Values, rules: Rules) -> None:
        leads = (share.rank == 0) & (share.begin == 0)
        value = result(track, values, 0, rules[track], real(problem.scale))
        write(share.origins[k] + track * problem.kept.strides[k][0], leads, (value,))

    return unrolled([store_row] * variant.tracks)
