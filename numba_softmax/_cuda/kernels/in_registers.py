"""The row lives in registers: one read, one exponential and one write for each element.

The team may be a few lanes, a block, a cluster or the whole grid. Only `meet` knows which.
"""

from ..._operations import Function
from ..._plan.variant import Problem, Variant
from ..._types import DTYPES
from ..share import locator
from ..target import cuda
from .toolkit import toolkit


def kernel_for(variant: Variant) -> Function:
    loads, (_, summarise, _, finish), (enter, meet), (store, store_rest) = toolkit(variant)
    load, load_edges, locate = loads.load, loads.load_edges, locator(variant)
    held, real = variant.held, DTYPES[variant.real].type

    def in_registers(problem: Problem) -> None:
        enter(problem)
        share = locate(problem)
        values = cuda.local.array(held, real)
        load(problem, share, 0, values)
        load_edges(problem, share, values)

        own = summarise(values, 0, held[2], share.rows)
        rules = finish(own, meet(problem, own, share.rows), share.rows)

        store(problem, share, 0, values, rules)
        store_rest(problem, share, values, rules)

    return in_registers
