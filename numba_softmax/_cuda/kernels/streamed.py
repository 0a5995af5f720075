"""The row lives nowhere: one pass keeps a running summary, and a second writes the result."""

from typing import Any

from ..._operations import OPERATIONS, Function, Values
from ..._plan.variant import Problem, Variant
from ..._types import DTYPES
from ..access import Access, Rules
from ..share import Share, locator
from ..target import cuda, device
from .toolkit import Tracks, toolkit

SHORTEST_STRETCH = 16


def kernel_for(variant: Variant) -> Function:
    access, tracks, (enter, meet) = toolkit(variant)
    (first_pass, second_pass), locate = passes(variant, access, tracks), locator(variant)
    (_, load_edges, _, store_rest, *_), (empty, _, _, finish) = access, tracks
    held, real = variant.held, DTYPES[variant.real].type
    reads, writes = variant.phase != "second", variant.phase != "first"
    rereads = writes and not OPERATIONS[variant.operation].per_row

    def streamed(problem: Problem) -> None:
        enter(problem)
        share = locate(problem)
        values = cuda.local.array(held, real)
        load_edges(problem, share, values)

        summaries = meet(problem, first_pass(problem, share, 0, values) if reads else empty)
        rules = finish(summaries, summaries)

        if writes:
            store_rest(problem, share, values, rules)
        if rereads:
            second_pass(problem, share, 0, values, rules)

    return streamed


def passes(variant: Variant, access: Access, tracks: Tracks) -> tuple[Function, Function]:
    """Return the two passes over the chunks from `first` on. The first takes in the edges too."""
    load, reload, store = access.load, access.reload, access.store
    (empty, summarise, merge, _), body, end = tracks, variant.body, variant.held[2]

    @device
    def first_pass(problem: Problem, share: Share, first: int, values: Values) -> Any:
        # Rounding errors grow with the length of a chain of merges. Stretches that each grow by
        # one chunk keep every chain near the square root of the count.
        summaries, stretch = empty, SHORTEST_STRETCH
        while first < share.chunks:
            recent = empty
            for chunk in range(first, min(first + stretch, share.chunks)):
                load(problem, share, chunk, values)
                recent = merge(recent, summarise(values, 0, body))
            summaries, first, stretch = merge(summaries, recent), first + stretch, stretch + 1
        return merge(summaries, summarise(values, body, end)) if end > body else summaries

    @device
    def second_pass(
        problem: Problem, share: Share, first: int, values: Values, rules: Rules
    ) -> None:
        for chunk in range(share.chunks - 1, first - 1, -1):  # The last read is still in cache.
            reload(problem, share, chunk, values)
            store(problem, share, chunk, values, rules)

    return first_pass, second_pass
