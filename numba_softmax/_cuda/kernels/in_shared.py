"""The row lives in shared memory, in its own type: one read and one write for each element.

Halves stay packed, and the copies need no registers, so a block asks for all of its part at once.
A thread reads back only what it shelved itself, and so waits for no other. Of a row that is too
long even for this, what spills over is streamed, and only that is read twice.
"""

from ..._operations import Function
from ..._plan.variant import Problem, Variant
from ..._types import DTYPES
from ..share import locator
from ..target import cuda, memory
from .streamed import passes
from .toolkit import toolkit


def kernel_for(variant: Variant) -> Function:
    loads, tracks, (enter, meet), (store, store_rest) = toolkit(variant)
    load_edges, shelve, unshelve = loads.load_edges, loads.shelve, loads.unshelve
    (_, summarise, merge, finish), locate = tracks, locator(variant)
    first_pass, second_pass = passes(variant, loads, tracks, store)
    await_copies, spills = memory.copy_waiter(variant.capability), variant.holding == "spill"
    held, body, real = variant.held, variant.body, DTYPES[variant.real].type

    def in_shared(problem: Problem) -> None:
        enter(problem)
        share = locate(problem)
        shelved = min(share.chunks, problem.shelved)
        for chunk in range(shelved):
            shelve(problem, share, chunk)
        values = cuda.local.array(held, real)
        load_edges(problem, share, values)

        if spills:
            summaries = first_pass(problem, share, shelved, values)
        else:
            summaries = summarise(values, body, held[2], share.rows)
        await_copies()
        for chunk in range(shelved):
            unshelve(problem, share, chunk, values)
            summaries = merge(summaries, summarise(values, 0, body, share.rows), share.rows)
        summaries = meet(problem, summaries, share.rows)
        rules = finish(summaries, summaries, share.rows)

        store_rest(problem, share, values, rules)
        if spills:
            second_pass(problem, share, shelved, values, rules)
        for chunk in range(shelved):
            unshelve(problem, share, chunk, values)
            store(problem, share, chunk, values, rules)

    return in_shared
