"""The parts of the benchmarks that need no GPU."""

from benchmarks import report
from benchmarks.drawn import MAX_BYTES, MIN_BYTES, draw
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


def test_the_sweeps_summary_gives_geometric_means_and_the_worst_case():
    lines = [
        {"cells": {"Case": "f32 9x9", "Shapes": "rows, smaller", "Efficiency": 0.25}},
        {"cells": {"Case": "f32 9999x9999", "Shapes": "rows, over 32 MB", "Efficiency": 1.0}},
    ]
    assert report.markdown("sweep", lines).splitlines()[2:] == [
        "| rows, over 32 MB | 1 | 1.00 | 1.00 | f32 9999x9999 |",
        "| rows, smaller | 1 | 0.25 | 0.25 | f32 9x9 |",
        "| all | 2 | 0.50 | 0.25 | f32 9x9 |",
    ]


def test_the_manuals_tables_and_headline_are_the_stored_results():
    results = report.stored()
    assert report.page(results) == report.PAGE.read_text()
    over_best, over_torch = report.headline(results["device time"])
    readme = " ".join((report.PAGE.parents[1] / "README.md").read_text().split())
    assert f"**{over_torch:.1f} times as fast as `torch.softmax`**" in readme
    assert f"**{over_best:.1f} times as fast as the best**" in readme
