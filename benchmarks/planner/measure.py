"""Draw shapes, time all their alternatives on this machine's GPU, and store the times.

python -m benchmarks.planner.measure
"""

import argparse
import random
import statistics
from functools import partial
from itertools import chain, cycle, islice, pairwise

import torch

from numba_softmax._cuda import driver
from numba_softmax._cuda.launch import LoadedPlan
from numba_softmax._inspect.ahead import fill_cache
from numba_softmax._plan.alternatives import alternatives
from numba_softmax._support.dtypes import SIZES
from numba_softmax._support.integers import round_up
from numba_softmax._support.progress import with_progress
from numba_softmax.bench._timers import ROTATED_BYTES

from ..cases import BF16, F16, F32, F64
from ..drawn import draw
from ..formulas import options_of
from .timings import STORED, Timings, layout_of

# Each pair of an operation and a type has its own kernels to compile, so only these are drawn.
KINDS = [("softmax", BF16), ("softmax", F32), ("softmax", F64)] * 2
KINDS += [("logsumexp", F16), ("logsumexp", F32), ("logsumexp", F64), ("cross_entropy", BF16)]
KINDS += [("softmax_backward", F16), ("softmax_backward", F32)]
MIN_BYTES = 2**18
MAX_BYTES = 2**30
MAX_MEMORY_SHARE = 1 / 16  # For one array. All the buffers together take about ten times as much.
SHORT_SHARE = 0.3  # Short rows and columns have few alternatives, but many different ones.
SHORT_LENGTH = 1024
SCRATCH_BYTES = 2**28
CALLS_IN_A_GRAPH = (2, 20)  # The fewest and the most.
# After each round, the plans that have taken more than this factor times the best drop out.
SURVIVING = (2, 1.4, 1.2, 1.15, 0)
IGNORE_INDEX = -100  # The only option that is a number, in the kinds above.


def cases_to_time(seed, count, max_bytes):
    short = round(SHORT_SHARE * count)
    of_kinds = partial(draw, kinds=KINDS, min_bytes=MIN_BYTES, max_bytes=max_bytes)
    cases = of_kinds(seed, count - short)
    cases += of_kinds(seed + 1, short, max_length=SHORT_LENGTH)
    random.Random(seed).shuffle(cases)
    return cases


def plans_for(case, gpu):
    """Leave out the plans that take rows for columns, or columns for rows."""
    layout = layout_of(case, gpu)
    plans = alternatives(layout, gpu)
    return [plan for plan in plans if plan.launches[0].config.is_columns == layout.is_columns]


class Memory:
    """Inputs and results, which are handed out in a ring so that no call finds them in a cache."""

    def __init__(self, max_bytes):
        size = int(1.5 * max_bytes + ROTATED_BYTES)  # A drawn shape may be rounded up.
        self.inputs = {
            name: torch.empty(size // SIZES[name], dtype=getattr(torch, name), device="cuda")
            for name in (F16, BF16, F32, F64)
        }
        for each in self.inputs.values():
            each.normal_(0, 3)
        self.second_input, self.out, self.scratch = (
            torch.zeros(each, dtype=torch.uint8, device="cuda")
            for each in (size, size, SCRATCH_BYTES)
        )

    def addresses(self, case, targets):
        """Return the addresses of the operands, for each copy of them in the ring."""
        arrays = [*(self.inputs[case.dtype], self.second_input)[: case.inputs], self.out]
        pitch = round_up(case.array_bytes, 512)
        copies = min(int(ROTATED_BYTES // case.moved_bytes) + 1, 400)
        shared = [each.data_ptr() for each in targets]
        return [[each.data_ptr() + k * pitch for each in arrays] + shared for k in range(copies)]


def microseconds_of(case, plans, gpu, memory):
    targets = options_of(case).values()
    copies = memory.addresses(case, targets)
    ring = cycle(copies)
    calls = min(max(len(copies), CALLS_IN_A_GRAPH[0]), CALLS_IN_A_GRAPH[1])
    pool = torch.cuda.graph_pool_handle()
    launch = partial(
        LoadedPlan.launch,
        scratch=memory.scratch.data_ptr(),
        scalars=[IGNORE_INDEX] * len(targets),
        stream=torch.cuda.current_stream().cuda_stream,
    )

    graphs = {}
    for plan in plans:
        loaded = LoadedPlan(plan, gpu, device=0)
        if plan.scratch_bytes <= SCRATCH_BYTES and launch(loaded, next(ring)):
            graphs[plan.tiling] = graph = torch.cuda.CUDAGraph()
            graph.capture_begin(pool, capture_error_mode="relaxed")
            for addresses in islice(ring, calls):
                launch(loaded, addresses)
            graph.capture_end()
            graph.replay()  # The first replay uploads it.

    times = {tiling: [] for tiling in graphs}
    racing = [*graphs]
    for factor in SURVIVING:
        # The host gets ahead meanwhile, so that no time includes its own work.
        torch.cuda._sleep(30_000 * len(racing))
        graphs[racing[-1]].replay()  # The first graph after a pause is slower, so it is not timed.
        events = [torch.cuda.Event(enable_timing=True) for _ in range(len(racing) + 1)]
        events[0].record()
        for tiling, event in zip(racing, events[1:], strict=True):
            graphs[tiling].replay()
            event.record()
        events[-1].synchronize()
        for tiling, (start, end) in zip(racing, pairwise(events), strict=True):
            times[tiling].append(1e3 * start.elapsed_time(end) / calls)
        medians = {tiling: statistics.median_low(each) for tiling, each in times.items()}
        ranked = sorted(medians, key=medians.get)
        limit = factor * medians[ranked[0]]
        # The calls of a round must together move enough to clear the cache.
        racing = [t for k, t in enumerate(ranked) if medians[t] < limit or k * calls < len(copies)]
    return medians


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=2400)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()

    max_bytes = min(MAX_BYTES, MAX_MEMORY_SHARE * torch.cuda.mem_get_info()[0])
    memory = Memory(max_bytes)
    timings = Timings(driver.gpu_of(0), {})
    cases = cases_to_time(arguments.seed, arguments.cases, max_bytes)
    plans = {case: plans_for(case, timings.gpu) for case in cases}
    fill_cache(launch.config for plan in chain(*plans.values()) for launch in plan.launches)
    with torch.cuda.stream(torch.cuda.Stream()):
        for case in with_progress("timing", plans, len(plans), in_logs=True):
            timings.microseconds[case] = microseconds_of(case, plans[case], timings.gpu, memory)
    timings.save()
    print(f"stored {len(plans)} cases in {STORED}")


if __name__ == "__main__":
    main()
