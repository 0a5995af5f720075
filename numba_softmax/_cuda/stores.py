"""From a thread's values and its rows' rules to results in memory."""

from typing import Any, NamedTuple

from .._operations import OPERATIONS, Function, Hook, Real, Steps
from .._plan.variant import Problem, Variant
from .entries import entry_reader
from .loads import LAST_USE
from .places import Places, addresser
from .share import Share, Values
from .target import device, memory, primitives

divide, unrolled = primitives.divide, primitives.unrolled
Rules = tuple[Any, ...]


class Stores(NamedTuple):
    store: Function  # (problem, share, chunk, values, rules)
    store_rest: Function  # (problem, share, values, rules): the edges, and the rows' reports


def stores_for(variant: Variant, places: Places, steps: Steps) -> Stores:
    body, rest = _storers(variant, places, steps.result) if steps.result else ([], [])
    for name in OPERATIONS[variant.operation].reported(variant.fusion):
        rest += [_reporter(variant, steps, name, len(rest))] * variant.tracks
    return Stores(unrolled(body), unrolled(rest))


def _storers(variant: Variant, places: Places, hook: Hook) -> tuple[list[Function], list[Function]]:
    """Return the steps that store each vector of the result, and each edge."""
    tracks, along, body, k = variant.tracks, variant.along, variant.body, variant.inputs
    (vector, _, edge, _), address, result = places, addresser(variant, k), hook.function
    read_entries, read_entry = (entry_reader(variant, hook, n) for n in (variant.width, 1))
    last = variant.held[0] - 1
    # Results must not push out of the cache what a second pass has yet to read.
    space = LAST_USE if variant.holding in ("stream", "spill") else variant.space
    write = memory.writer(space, variant.types[k], variant.width, variant.real, variant.capability)
    write_edge = memory.writer(space, variant.types[k], 1, variant.real, variant.capability)

    @device
    def element(e: int, v: int, values: Values, rules: Rules, entries: Any, rows: Any) -> Real:
        i, track = divide(e, tracks)
        held = values[0, track, v * along + i], values[last, track, v * along + i]
        return result(held, rules[track], entries[e], rows[track])

    results = unrolled([element] * variant.width)

    @device
    def store(
        v: int, problem: Problem, share: Share, chunk: int, values: Values, rules: Rules
    ) -> None:
        index, wanted = vector(share, chunk, v)
        entries = read_entries(problem, share, (index, 0), wanted)
        to = address(problem, share, index, 0)
        write(to, wanted, results(v, values, rules, entries, share.rows))

    @device
    def store_edge(slot: int, problem: Problem, share: Share, values: Values, rules: Rules) -> None:
        index, wanted = edge(share, slot)
        entry = read_entry(problem, share, (index, 0), wanted)[0]
        held = values[0, 0, body + slot], values[last, 0, body + slot]
        value = result(held, rules[0], entry, share.rows[0])
        write_edge(address(problem, share, index, 0), wanted, (value,))

    return [store] * variant.vectors, [store_edge] * variant.edges


def _reporter(variant: Variant, steps: Steps, name: str, first_step: int) -> Function:
    """Return the step that stores one track's value of a report."""
    k, report = variant.operand(name), steps.reports[name]
    pick, picks = steps.pick and _picker(variant, steps.pick), steps.pick is not None
    write = memory.writer("global", variant.types[k], 1, variant.real, variant.capability)

    @device
    def store_row(step: int, problem: Problem, share: Share, values: Values, rules: Rules) -> None:
        if (share.rank == 0) & (share.begin == 0):  # A branch spares the other warps a logarithm.
            track = step - first_step
            picked = pick(track, problem, share) if picks else None  # type: ignore[misc]
            value = report(rules[track], picked, share.rows[track])
            write(share.origins[k] + track * problem.kept.strides[k][0], True, (value,))

    return store_row


def _picker(variant: Variant, hook: Hook) -> Function:
    """Return a function that fetches the logit and the weight at a row's target, if it has one."""
    address, prepare = addresser(variant, 0), hook.function
    read_entry = entry_reader(variant, hook, 1)
    read = memory.reader(variant.space, variant.types[0], 1, variant.real, 0.0)

    @device
    def pick(track: int, problem: Problem, share: Share) -> Any:
        row = share.rows[track]
        index = int(row.targets)
        wanted = (index >= 0) & (index < problem.length)
        x = read(address(problem, share, index, track), wanted)[0]
        return prepare(x, wanted, read_entry(problem, share, (index, track), wanted)[0], row)

    return pick
