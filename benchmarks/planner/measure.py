"""Draw shapes, time all their alternatives on this machine's GPU, and store the times.

python -m benchmarks.planner.measure
"""

import argparse
import itertools
import random
import statistics
from functools import partial

import torch

import numba_softmax as ns
from numba_softmax._cuda import driver
from numba_softmax._support.dtypes import SIZES
from numba_softmax._support.progress import with_progress
from numba_softmax.bench._timers import ROTATED_BYTES

from ..cases import BF16, F16, F32, F64
from ..drawn import MAX_BYTES, draw
from ..formulas import options_of
from .timings import STORED, Timings, options_for

# Each pair of an operation and a type has its own kernels to compile, so only these are drawn.
KINDS = [("softmax", BF16), ("softmax", F32), ("softmax", F64)] * 2
KINDS += [("logsumexp", F16), ("logsumexp", F32), ("logsumexp", F64), ("cross_entropy", BF16)]
KINDS += [("softmax_backward", F16), ("softmax_backward", F32)]
MIN_BYTES = 2**18
SHORT_SHARE = 0.45  # Short rows and columns have few alternatives, but many different ones.
SHORT_LENGTH = 1024
CALLS_IN_A_GRAPH = (3, 20)  # The fewest and the most.
# After each round, the plans that have taken more than this factor times the best drop out.
SURVIVING = (2, 1.3, 1.15, 1.15, 0)


def cases_to_time(seed, count):
    short = round(SHORT_SHARE * count)
    cases = draw(seed, count - short, kinds=KINDS, min_bytes=MIN_BYTES)
    cases += draw(seed + 1, short, kinds=KINDS, min_bytes=MIN_BYTES, max_length=SHORT_LENGTH)
    random.Random(seed).shuffle(cases)
    return cases


def plans_for(case, gpu):
    """Leave out the plans that take rows for columns, or columns for rows."""
    plan = case.plan(gpu, **options_for(case))
    plans = [plan, *plan.alternatives()]
    is_columns = case.layout.is_columns
    return [each for each in plans if each._answer.plan.launches[0].config.is_columns == is_columns]


class Memory:
    """Inputs and results, which are handed out in a ring so that no call finds them in a cache."""

    def __init__(self):
        size = int(2 * MAX_BYTES + ROTATED_BYTES)
        self.inputs = {
            name: torch.empty(size // SIZES[name], dtype=getattr(torch, name), device="cuda")
            for name in (F16, BF16, F32, F64)
        }
        for each in self.inputs.values():
            each.normal_(0, 3)
        self.others = torch.zeros((2, size // 16 * 16), dtype=torch.uint8, device="cuda")

    def operands(self, case):
        """Return an endless iterator over `(*inputs, out)`."""
        x = self.inputs[case.dtype]
        second, out = self.others.view(x.dtype)
        size = case.array_bytes // SIZES[case.dtype]
        pitch = size + -size % 256
        copies = min(int(ROTATED_BYTES // case.moved_bytes) + 1, 400)
        shapes = [case.shape] * case.inputs + [case.row_shape if case.per_row else case.shape]
        arrays = [*(x, second)[: case.inputs], out]

        def part(copy, array, shape):
            return array[copy * pitch :][: torch.Size(shape).numel()].view(shape)

        sets = ([*map(partial(part, copy), arrays, shapes)] for copy in range(copies))
        return itertools.cycle(sets), copies


def microseconds_of(case, plans, memory):
    options = options_of(case) | options_for(case)
    function = partial(getattr(ns, case.operation), axis=case.axis, **options)
    operands, copies = memory.operands(case)
    calls = min(max(copies, CALLS_IN_A_GRAPH[0]), CALLS_IN_A_GRAPH[1])
    pool = torch.cuda.graph_pool_handle()

    def graph_of(plan):
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(pool, capture_error_mode="relaxed")
        for *inputs, out in itertools.islice(operands, calls):
            function(*inputs, out=out, kernel=plan)
        graph.capture_end()
        return graph

    graphs = {plan._answer.plan.tiling: graph_of(plan) for plan in plans}
    times = {tiling: [] for tiling in graphs}
    for graph in graphs.values():
        graph.replay()  # The first replay uploads it.
    racing = [*graphs]
    for factor in SURVIVING:
        # The host gets ahead meanwhile, so that no time includes its own work.
        torch.cuda._sleep(30_000 * len(racing))
        events = [torch.cuda.Event(enable_timing=True) for _ in range(len(racing) + 1)]
        events[0].record()
        for tiling, event in zip(racing, events[1:], strict=True):
            graphs[tiling].replay()
            event.record()
        events[-1].synchronize()
        for tiling, (start, end) in zip(racing, itertools.pairwise(events), strict=True):
            times[tiling].append(1e3 * start.elapsed_time(end) / calls)
        medians = {tiling: statistics.median(each) for tiling, each in times.items()}
        ranked = sorted(medians, key=medians.get)
        limit = factor * medians[ranked[0]]
        # The calls of a round must together move enough to clear the cache.
        racing = [t for k, t in enumerate(ranked) if medians[t] < limit or k * calls < copies]
    return medians


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1300)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()

    memory = Memory()
    timings = Timings(driver.gpu_of(0), {})
    cases = cases_to_time(arguments.seed, arguments.cases)
    plans = {case: plans_for(case, timings.gpu) for case in cases}
    ns.precompile(itertools.chain(*plans.values()))
    with torch.cuda.stream(torch.cuda.Stream()):
        for case in with_progress("timing", plans, len(plans), in_logs=True):
            timings.microseconds[case] = microseconds_of(case, plans[case], memory)
    timings.save()
    print(f"stored {len(plans)} cases in {STORED}")


if __name__ == "__main__":
    main()
