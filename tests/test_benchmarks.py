"""The parts of the benchmarks that need no GPU."""

from benchmarks.cases import F32, Case
from benchmarks.drawn import MAX_BYTES, MIN_BYTES, draw, summary
from numba_softmax._plan import plan_for

from .plans import AMPERE, HOPPER


def test_drawn_cases_repeat_are_in_range_and_have_plans():
    cases = draw(1)
    assert cases == draw(1) != draw(2)
    assert 40 < sum(case.layout.is_columns for case in cases) < 80
    for case in cases:
        assert MIN_BYTES / 2 <= case.array_bytes <= MAX_BYTES * 2
        assert case.layout.is_columns == (case.group == "columns")
        if not case.is_fused:
            assert all(plan_for(case.layout, gpu).launches for gpu in (HOPPER, AMPERE))


def test_the_summary_gives_geometric_means_and_the_worst_case():
    table = summary({Case("rows", F32, (9, 9)): 0.25, Case("rows", F32, (9999, 9999)): 1.0})
    assert table.splitlines()[2:] == [
        "| rows, over 32 MB | 1 | 1.00 | 1.00 | f32 9999x9999 |",
        "| rows, smaller | 1 | 0.25 | 0.25 | f32 9x9 |",
        "| all | 2 | 0.50 | 0.25 | f32 9x9 |",
    ]
