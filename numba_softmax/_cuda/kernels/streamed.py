"""The row lives nowhere: one pass keeps a running summary, and a second writes the result."""

from typing import Any

from ..._operations import OPERATIONS, Function
from ..._plan.variant import Problem, Variant
from ..._types import DTYPES
from ..loads import Loads
from ..share import Share, Values, locator
from ..stores import Rules
from ..target import cuda, device
from .toolkit import Tracks, toolkit

SHORTEST_STRETCH = 16


def kernel_for(variant: Variant) -> Function:
    loads, tracks, (enter, meet), (store, store_rest) = toolkit(variant)
    (first_pass, second_pass), locate = passes(variant, loads, tracks, store), locator(variant)
    load_edges, empty, finish = loads.load_edges, tracks.empty, tracks.finish
    held, real = variant.held, DTYPES[variant.real].type
    reads, writes = variant.phase != "second", variant.phase != "first"
    rereads = writes and not OPERATIONS[variant.operation].per_row

    def streamed(problem: Problem) -> None:
        enter(problem)
        share = locate(problem)
        values = cuda.local.array(held, real)
        load_edges(problem, share, values)

        summaries = first_pass(problem, share, 0, values) if reads else empty
        summaries = meet(problem, summaries, share.rows)
        rules = finish(summaries, summaries, share.rows)

        if writes:
            store_rest(problem, share, values, rules)
        if rereads:
            second_pass(problem, share, 0, values, rules)

    return streamed


def passes(
    variant: Variant, loads: Loads, tracks: Tracks, store: Function
) -> tuple[Function, Function]:
    """Return the two passes over the chunks from `first` on. The first takes in the edges too."""
    load, reload = loads.load, loads.reload
    (empty, summarise, merge, _), body, end = tracks, variant.body, variant.held[2]
    has_edges = end > body

    @device
    def first_pass(problem: Problem, share: Share, first: int, values: Values) -> Any:
        # Rounding errors grow with the length of a chain of merges. Stretches that each grow by
        # one chunk keep every chain near the square root of the count.
        summaries, stretch, rows = empty, SHORTEST_STRETCH, share.rows
        while first < share.chunks:
            recent = empty
            for chunk in range(first, min(first + stretch, share.chunks)):
                load(problem, share, chunk, values)
                recent = merge(recent, summarise(values, 0, body, rows), rows)
            summaries, first, stretch = merge(summaries, recent, rows), first + stretch, stretch + 1
        if has_edges:
            return merge(summaries, summarise(values, body, end, rows), rows)
        return summaries

    @device
    def second_pass(
        problem: Problem, share: Share, first: int, values: Values, rules: Rules
    ) -> None:
        for chunk in range(share.chunks - 1, first - 1, -1):  # The last read is still in cache.
            reload(problem, share, chunk, values)
            store(problem, share, chunk, values, rules)

    return first_pass, second_pass
