"""Ragged groups, against the reference on one group at a time."""

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax._cpu.table import CPU_MAX_COLUMNS
from numba_softmax._ragged import table
from numba_softmax._ragged.api import _sorted

from ..operations.test_values import INF, NAN, f32
from ..reference import FLOATS, assert_right, logits
from ..targets import SIMULATED, TARGETS
from ..tiers import exhaustive

# There is one kernel, so none can be forced.
pytestmark = pytest.mark.parametrize(
    "runner", [each for each in TARGETS if each.name in ("cpu", "auto")], ids=lambda each: each.name
)
NAMES = ["softmax", exhaustive("log_softmax"), "logsumexp"]


@pytest.fixture(autouse=True)
def short_spans_and_tasks(monkeypatch):
    """So that a span has 64 elements and a part 512, on any GPU and whatever the array's size."""
    monkeypatch.setattr(table, "MIN_SPAN_PER_LANE", 2)
    monkeypatch.setattr(table, "MAX_SPAN_PER_LANE", 2)
    monkeypatch.setattr(table, "CPU_RAGGED_TASK", 100)


def offsets_of(sizes, dtype=np.int64):
    return np.cumsum([0, *sizes]).astype(dtype)


def check(runner, name, x, offsets, axis=0, temperature=None, **arguments):
    before = x.copy()
    options = {} if temperature is None else {"temperature": temperature}
    result = runner.call(f"segment_{name}", x, offsets, axis=axis, **options, **arguments)
    assert_right(result, f"segment_{name}", before, offsets, axis=axis, **options)
    return result


@pytest.mark.parametrize("name", NAMES)
def test_groups_of_every_size(runner, name):
    sizes = [0, 1, 2, 0, 32, 33, 64, 65, 1, 1, 1, 1, 1, 1, 309, 1100, 5, 0, 0, 431, 512, 513, 7, 0]
    check(runner, name, logits(sum(sizes)), offsets_of(sizes, np.int32))


@pytest.mark.exhaustive
def test_one_group_of_many_parts(runner):
    length = 4000 if SIMULATED else 3_000_000
    check(runner, "softmax", logits(length), offsets_of([length]))


@pytest.mark.exhaustive
@pytest.mark.parametrize("columns", [1, 2, 8, 40])
def test_sizes_drawn_at_random(runner, columns, monkeypatch):
    monkeypatch.undo()  # For the spans that users get.
    groups, longest = (12, 600 // columns) if SIMULATED else (400, 30_000 // columns)
    sizes = np.exp(np.random.default_rng(columns).uniform(-0.5, np.log(longest), groups)).astype(
        int
    )
    check(runner, "softmax", logits((sizes.sum(), columns)), offsets_of(sizes))


@pytest.mark.parametrize("name", [exhaustive("softmax"), exhaustive("logsumexp")])
@pytest.mark.parametrize(("shape", "axis"), [((120, 3), 0), ((120, 2, 17), 0), ((3, 120), 1)])
def test_other_axes_and_a_temperature_for_each_group(runner, name, shape, axis):
    x, offsets = logits(shape, FLOATS[1]), offsets_of([3, 0, 100, 1, 16], np.uint8)
    temperature = f32([0.5, 1, 2, 3, 4]).reshape([-1 if a == axis else 1 for a in range(x.ndim)])
    result = check(runner, name, x, offsets, axis, temperature)
    assert result.dtype == (np.float32 if name == "logsumexp" else x.dtype)


@pytest.mark.parametrize("name", ["softmax", exhaustive("log_softmax"), exhaustive("logsumexp")])
def test_columns_side_by_side_with_special_values(runner, name):
    sizes = [0, 1, 32, 33, 0, 5, 2] if SIMULATED else [0, 1, 32, 33, 0, 5, 544, 545, 2000]
    x = logits((sum(sizes), 13))
    x[40, 2], x[1:33, 5], x[34:66, 8], x[67, 12] = NAN, -INF, -INF, INF
    check(runner, name, x, offsets_of(sizes))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["softmax", "logsumexp"])
def test_columns_with_a_temperature_each(runner, name):
    temperature = np.linspace(0.5, 3, 24, dtype=np.float32).reshape(3, 8)
    check(runner, name, logits((50, 8)), offsets_of([9, 1, 40]), temperature=temperature)


@pytest.mark.exhaustive
def test_some_columns_of_a_wider_array_in_place(runner):
    whole = logits((50, 3, 12), np.float64)
    before, x = whole.copy(), whole[:, :, 2:11]
    check(runner, "softmax", x, offsets_of([9, 1, 40]), temperature=0.7, out=x)
    np.testing.assert_array_equal(whole[:, :, [0, 1, 11]], before[:, :, [0, 1, 11]])


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("sizes", "columns"),
    [([600], 4), ([3, 4], 70)] if SIMULATED else [([10**6], 4), ([3, 40], CPU_MAX_COLUMNS + 5)],
)
def test_very_long_and_very_many_columns(runner, sizes, columns):
    check(runner, "softmax", logits((sum(sizes), columns)), offsets_of(sizes))


@pytest.mark.exhaustive
def test_many_short_rows(runner):
    check(runner, "softmax", logits((37, 7)), offsets_of([2, 0, 5]), axis=1)


@pytest.mark.exhaustive
def test_in_place_on_a_reversed_view_with_strided_offsets(runner):
    x, offsets = logits(300, np.float64)[::-2], np.repeat(offsets_of([40, 110]), 2)[::2]
    assert check(runner, "log_softmax", x, offsets, temperature=0.7, out=x) is x


@pytest.mark.exhaustive
def test_one_result_for_each_group_cannot_be_computed_in_place(runner):
    x, offsets = logits(3), offsets_of([0, 0, 3])
    if runner.name == "cpu" or SIMULATED:  # The host copies the input first.
        check(runner, "logsumexp", x, offsets, out=x)
    else:
        with pytest.raises(ValueError, match="out overlaps x"):
            runner.call("segment_logsumexp", x, offsets, out=x)


def test_known_and_special_groups(runner):
    x = f32([0, 0, 5, 0, np.log(3), -INF, -INF, 0, NAN, 0, -30, -INF])
    offsets = np.array([0, 2, 2, 3, 5, 7, 9, 12], np.int32)
    expected = [0.5, 0.5, 1, 0.25, 0.75, NAN, NAN, NAN, NAN, 1, 9.357623e-14, 0]
    np.testing.assert_allclose(runner.call("segment_softmax", x, offsets), expected, rtol=2e-5)
    expected = [np.log(2), -INF, 5, np.log(4), -INF, NAN, 9.357623e-14]
    np.testing.assert_allclose(runner.call("segment_logsumexp", x, offsets), expected, rtol=2e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("length", [0, 1])
def test_more_groups_than_elements(runner, length):
    check(runner, "logsumexp", logits((length, 2)), offsets_of([0, 0, length, 0]))


@pytest.mark.exhaustive
@pytest.mark.parametrize("columns", [1, 8])
def test_a_masked_array(runner, columns):
    x = np.ma.array(f32([1, 9, 1, 2]), mask=[0, 1, 0, 1])[:, None].repeat(columns, 1)
    result = runner.call("segment_softmax", x, offsets_of([3, 1]))
    assert result.T.tolist() == [[0.5, 0, 0.5, 0]] * columns


@pytest.mark.parametrize("seed", [0, *map(exhaustive, range(1, 4))])
def test_wrong_offsets_stay_in_bounds_on_a_gpu(runner, seed, monkeypatch):
    """The simulator checks every access, and so does `compute-sanitizer`."""
    x = logits(300)
    offsets = np.random.default_rng(seed).integers(-100, 400, 12)
    offsets[seed] = 2**62
    if runner.name == "cpu":
        with pytest.raises(ValueError, match="offsets must go from 0 to 300"):
            runner.call("segment_softmax", x, offsets)
        return
    monkeypatch.setattr("numba_softmax._runtime.host.check_host_values", lambda *_: None)
    assert runner.call("segment_softmax", x, offsets).shape == (300,)
    assert runner.call("segment_logsumexp", x, offsets).shape == (11,)


@pytest.mark.parametrize(
    ("name", "columns", "hides"),
    [
        ("softmax", (), False),
        exhaustive("softmax", (8,), True),
        exhaustive("log_softmax", (3,), False),
        exhaustive("logsumexp", (), True),
        exhaustive("logsumexp", (8,), False),
    ],
)
def test_unsorted_ids_and_hidden_elements(runner, name, columns, hides):
    sizes = [3, 0, 1, 40, 70, 2] + [600] * (not columns)
    ids = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    x, groups = logits((len(ids), *columns)), ns.groups_of(ids, len(sizes) + 1)
    options = {"temperature": np.linspace(0.5, 2, len(sizes) + 1).reshape(-1, *[1] * len(columns))}
    if hides:  # All of the first group, and a few of every other.
        visible = (ids != 0) & (np.arange(len(ids)) % 5 != 0)
        x[~visible] = NAN
        options["where"] = visible.reshape(-1, *[1] * len(columns))
    before, out = x.copy(), None if name == "logsumexp" else x
    result = runner.call(f"segment_{name}", x, groups, out=out, **options)
    assert_right(result, f"segment_{name}", before, groups, **options)


@pytest.mark.parametrize("columns", [(), exhaustive((3,))])
@pytest.mark.parametrize("name", NAMES)
def test_ids_outside_the_count_give_nan_on_a_gpu(runner, name, columns, monkeypatch):
    ids = np.random.default_rng(0).integers(-1, 4, 600 if name == "softmax" else 60)
    x, function = logits((len(ids), *columns)), f"segment_{name}"
    groups = _sorted(np, ids, 3, is_readable=False)  # As a GPU's library would sort them.
    if runner.name == "cpu":
        with pytest.raises(ValueError, match="offsets must go from 0"):
            runner.call(function, x, groups)
        return
    monkeypatch.setattr("numba_softmax._runtime.host.check_host_values", lambda *_: None)
    result = runner.call(function, x, groups)
    if name == "logsumexp":
        assert np.isnan(result).all()
    else:
        has_group = (ids >= 0) & (ids < 3)
        assert np.isnan(result[~has_group]).all()
        assert_right(result[has_group], function, x[has_group], ns.groups_of(ids[has_group]))
