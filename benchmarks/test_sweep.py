"""Device time on shapes drawn at random. Tune on any `--seed` but the default one."""

import pytest

import numba_softmax as ns
from numba_softmax._support.dtypes import SIZES

from .drawn import COUNT, LARGE_BYTES, draw
from .machines import needs_gpu

pytestmark = needs_gpu
pytest.importorskip("torch")

from .buffers import Buffers, ceiling, our_timer  # noqa: E402

LAUNCH_SECONDS = 1.5e-6  # No ceiling is lower, though half of a small pass may be.


@pytest.fixture(scope="module")
def cases(request):
    from numba_softmax._cuda import driver

    drawn = draw(request.config.getoption("--seed"))
    ns.precompile(case.plan(driver.gpu_of(0)) for case in drawn)
    return drawn


def with_row_values(case):
    """Return the factor on the bytes for each row's target or result, which short rows feel."""
    if not case.per_row:
        return 1
    row_bytes = case.shape[case.axis] * SIZES[case.dtype]
    return 1 + SIZES["int64" if case.operation == "cross_entropy" else case.dtype] / row_bytes


@pytest.mark.parametrize("number", range(COUNT))
def test_drawn(rig, race, publish, cases, number):
    case = cases[number]
    buffers = Buffers(case)
    ours, of_pass = race(
        {"ours": our_timer(rig, buffers), "ceiling": ceiling(rig, buffers)}
    ).values()
    size = "over 32 MB" if case.array_bytes > LARGE_BYTES else "smaller"
    efficiency = max(of_pass * with_row_values(case), LAUNCH_SECONDS) / ours
    cells = {"Case": str(case), "Shapes": f"{case.group}, {size}", "Efficiency": efficiency}
    publish("sweep", cells | {"µs": 1e6 * ours}, rig.device)
