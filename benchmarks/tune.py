"""Time every tiling of many shapes, and show how far the tuning table is from the best.

python -m benchmarks.tune [--only TEXT ...] [--json FILE]
"""

import argparse
import json
from pathlib import Path

from numba_softmax._cuda import driver
from numba_softmax._cuda.launch import Launcher
from numba_softmax._plan.build import build
from numba_softmax._plan.heuristics import choose

from . import tilings
from .cases import BF16, F16, F32, F64, OTHER_OPERATIONS, SOFTMAX, Case, of_length

SIZE = 2**27
LENGTHS = (2, 3, 4, 8, 10, 16, 21, 32, 50, 64, 99, 128, 197, 256, 384, 512, 777, 1024, 1501, 2048)
LENGTHS += (
    3001,
    4096,
    8192,
    12001,
    16384,
    24000,
    32768,
    65536,
    100001,
    200000,
    400000,
    2**19,
    2**20,
)
FEW_ROWS = [(1, 4096), (1, 32768), (1, 2**20), (1, 2**22), (4, 2**20), (16, 50257), (32, 4096)]
FEW_ROWS += [
    (32, 32768),
    (32, 128256),
    (128, 1024),
    (256, 32768),
    (1024, 128),
    (200, 128256),
    (8, 2**22),
]
COLUMNS = [(2, 4096), (8, 4096), (64, 1024), (256, 512), (4096, 256), (65536, 512), (1000, 8)]
COLUMNS += [(10, 3), (100, 7), (1000, 3), (21, 1023), (512, 197), (2**20, 3)]
CASES = [
    *SOFTMAX,
    *OTHER_OPERATIONS,
    *(of_length("lengths", dtype, length, SIZE) for dtype in (F32, BF16) for length in LENGTHS),
    *(of_length("lengths", F64, length, SIZE) for length in (10, 128, 1024, 16384, 131072)),
    *(Case("few rows", F32, shape) for shape in FEW_ROWS),
    *(Case("few rows", F16, shape) for shape in [(1, 151936), (8, 128256), (64, 128256)]),
    *(of_length("strided", F32, length, SIZE, inner) for length, inner in COLUMNS),
    *(
        of_length("strided", BF16, length, SIZE, inner)
        for length, inner in [(21, 4096), (1024, 2048), (512, 197)]
    ),
    *(
        of_length("others", BF16, length, SIZE, operation=operation)
        for operation in ("logsumexp", "softmax_backward")
        for length in (128, 1024, 16384)
    ),
]


def candidates(case, gpu):
    """Return the plan of each tiling, the tuning table's first."""
    layout = case.layout
    chosen = choose(layout, gpu, None)
    return {chosen: build(layout, gpu, chosen), **tilings.plans(layout, gpu)}


def measure(case, plans):
    """Return the ceiling's seconds, and those of each tiling that gives the right result."""
    import torch

    from .timing import Buffers, Replay, ceilings

    buffers, stream = Buffers(case), torch.cuda.current_stream().cuda_stream
    scratch = torch.empty(max(plan.scratch_bytes for plan in plans.values()), device="cuda")
    times, result = {}, buffers.sets[0][-1]
    for tiling, plan in plans.items():
        launcher = Launcher(plan, 0)

        def call(*operands, start=launcher.start):
            start([operand.data_ptr() for operand in operands], scratch.data_ptr(), (), stream)

        result.fill_(torch.nan)
        seconds = Replay(call, buffers).seconds()
        if buffers.is_right(result):
            times[tiling] = seconds
        else:
            print(f"WRONG RESULT: {case}, {tiling}")
    passes = ceilings(case).values()
    return min(Replay(call, buffers).median(5) * share for call, share in passes), times


def main():
    import torch

    from .timing import precompile

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--only", nargs="+", default=[""], help="cases whose group or name has this"
    )
    parser.add_argument("--json", type=Path, help="where to write every time")
    options = parser.parse_args()
    cases = [case for case in CASES if any(text in f"{case.group} {case}" for text in options.only)]
    plans = {case: candidates(case, driver.gpu_of(0)) for case in cases}
    precompile(plan for each in plans.values() for plan in each.values())

    records = []
    torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
    print(f"{'':44}table  best")
    for case in cases:
        ceiling, times = measure(case, plans[case])
        best, chosen = min(times, key=times.get), next(iter(times))
        print(
            f"{case!s:44}{ceiling / times[chosen]:5.2f} {ceiling / times[best]:5.2f}  {tuple(best)}"
        )
        records.append({"case": case, "ceiling": ceiling, "times": list(times.items())})
        if options.json:
            options.json.write_text(json.dumps(records))


if __name__ == "__main__":
    main()
