"""The planner's choices against stored timings, and the number of kernels that it uses."""

from statistics import geometric_mean

import pytest

from benchmarks.drawn import draw
from benchmarks.planner import timings
from numba_softmax._plan import coverage, estimate, heuristics, plan_for
from numba_softmax._plan.gpus import GPUS

from ..plans import HOPPER, layout, plan

ALLOWED = 1.04  # The planner's time over the best stored time, as a geometric mean.


def losses_on_shapes_kept_out_of_the_fit():
    stored = timings.load()
    losses = timings.losses(stored.gpu, stored.kept_out)
    assert sum(map(len, losses.values())) > 0.95 * len(stored.kept_out), "too few were timed"
    return {group: geometric_mean(each) for group, each in losses.items()}


def test_the_planner_comes_near_the_best_stored_time():
    assert max(losses_on_shapes_kept_out_of_the_fit().values()) < ALLOWED


def test_a_planner_that_takes_the_slowest_estimate_does_not(monkeypatch):
    monkeypatch.setattr(heuristics, "log_times", lambda *args: -estimate.log_times(*args))
    stored = timings.load()
    for losses in timings.losses(stored.gpu, stored.kept_out).values():
        assert geometric_mean(losses) > ALLOWED


def test_the_estimate_is_given_the_facts_that_it_was_fitted_to():
    assert [*estimate.facts_of(plan((99, 99)), HOPPER)] == estimate.fitted()["facts"]


def test_timings_are_stored_whole(tmp_path):
    stored = timings.load()
    some = stored._replace(microseconds=stored.kept_out)
    some.save(tmp_path / "some.npz")
    assert timings.load(tmp_path / "some.npz") == some


@pytest.mark.parametrize(
    ("operation", "dtype", "gpu"),
    [
        ("softmax", "float32", "H100"),
        ("softmax", "float32", "A100"),
        ("softmax", "bfloat16", "H100"),
        ("softmax", "float64", "H100"),
        ("logsumexp", "float16", "H100"),
        ("softmax_backward", "float32", "H100"),
    ],
)
@pytest.mark.exhaustive
def test_the_menu_has_at_most_64_kernels_for_columns(operation, dtype, gpu, monkeypatch):
    monkeypatch.setattr(coverage, "off_the_menu", lambda *_: [])
    configs = coverage.kernels_for_any_shape(layout((9, 9, 9), 1, dtype, operation), GPUS[gpu])
    assert 40 < sum(config.is_columns for config in configs) <= 64


@pytest.mark.exhaustive
@pytest.mark.parametrize(("group", "most"), [("rows", 42), ("columns", 64)])
def test_2000_drawn_shapes_need_few_kernels(group, most):
    cases = [case for case in draw(7, 5500, kinds=[("softmax", "float32")]) if case.group == group]
    plans = [plan_for(case.layout, HOPPER) for case in cases[:2000]]
    assert len(plans) == 2000
    assert len({launch.config for each in plans for launch in each.launches}) <= most
