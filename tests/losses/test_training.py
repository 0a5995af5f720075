"""`cross_entropy_and_gradient` and `groups_of` on the host, as users call them."""

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax import testing

from ..reference import assert_right, logits
from ..targets import extra_memory

WHERE = np.arange(12).reshape(3, 4) % 5 != 1
SETTINGS = {"weight": np.arange(1.0, 5), "label_smoothing": 0.2, "z_loss": 0.1, "softcap": 3.0}
SETTINGS |= {"temperature": 0.6, "where": WHERE}


@pytest.mark.parametrize("targets", [np.array([0, -100, 2]), abs(logits((3, 4), seed=1))])
@pytest.mark.parametrize("options", [{}, SETTINGS, SETTINGS | {"reduction": "none"}])
def test_the_references_gradient_is_the_slope_of_its_loss(targets, options):
    def reference(x):
        pair = testing.reference(ns.cross_entropy_and_gradient, x, targets, **options)
        return np.asarray(pair[0]).sum(), np.asarray(pair[1])

    x, direction = logits((3, 4), np.float64), logits((3, 4), np.float64, seed=2)
    ahead, behind = (reference(x + step * direction)[0] for step in (1e-6, -1e-6))
    assert (reference(x)[1] * direction).sum() == pytest.approx((ahead - behind) / 2e-6, rel=1e-7)


@pytest.mark.exhaustive
def test_logits_as_users_hold_them():
    x, targets = np.arange(12).reshape(4, 3) % 5, [0, 2, 1]
    for held in (x.T, x.T.tolist(), np.ma.array(x.T, mask=~WHERE, dtype=">f4")):
        pair = ns.cross_entropy_and_gradient(held, targets, softcap=4.0)
        where = {"where": WHERE} if np.ma.isMaskedArray(held) else {}
        assert_right(pair, "cross_entropy_and_gradient", x.T, targets, softcap=4.0, **where)
    loss, gradient = ns.cross_entropy_and_gradient(logits(4), 1, dtype=np.float64)
    assert (loss.dtype, gradient.dtype) == (np.float64, np.float32)
    assert loss == ns.cross_entropy(logits(4), 1, dtype=np.float64)


@pytest.mark.exhaustive
def test_in_place_it_needs_no_memory_of_the_logits_size():
    x, targets = logits((64, 50_000)), np.arange(64)
    assert extra_memory(lambda: ns.cross_entropy_and_gradient(x, targets, out=x)) < x.nbytes / 20


@pytest.mark.parametrize(
    ("targets", "options", "error", "message"),
    [
        ([0, 4, 1], {}, ValueError, "targets holds 4"),
        ([0, 1], {}, ValueError, "targets has shape"),
        ([0, 1, 2], {"reduction": "max"}, ValueError, "reduction"),
        ([0, 1, 2], {"dtype": int}, TypeError, "dtype"),
    ],
)
def test_a_refusal_leaves_the_logits_as_they_were(targets, options, error, message):
    x = logits((3, 4))
    with pytest.raises(error, match=message):
        ns.cross_entropy_and_gradient(x, targets, out=x, **options)
    assert np.array_equal(x, logits((3, 4)))


def test_its_plan_is_that_of_the_pass_over_the_logits():
    x, targets = np.empty((32768, 4096), np.float32), np.empty(32768, np.int64)
    plan = ns.explain(x, gpu="H100", function=ns.cross_entropy_and_gradient, targets=targets)
    assert (plan.kernel, plan.grid[0]) == ("block", 32768)


def test_groups_from_ids_in_any_order():
    assert ns.segment_softmax([0, 5, 0], ns.groups_of([2, 0, 2])).tolist() == [0.5, 1, 0.5]
    sums = ns.segment_logsumexp([0.0, 5, 0], ns.groups_of(np.uint8([2, 0, 2]), count=4))
    np.testing.assert_allclose(sums, [5, -np.inf, np.log(2), -np.inf])
    assert ns.segment_softmax([], ns.groups_of([])).shape == (0,)
    assert ns.groups_of([0, 0, 3]).order is None


@pytest.mark.parametrize(
    ("index", "count", "error", "message"),
    [
        ([0, -1], None, ValueError, "index holds -1"),
        ([0, 2], 2, ValueError, "index holds 2, which is not one of the 2 groups"),
        ([0.0, 1.0], None, TypeError, "index must hold integers"),
        ([[0, 1]], None, ValueError, "index must have one axis"),
        ([0, 1], -1, ValueError, "count must not be negative"),
        ([0, 1], 2.0, TypeError, "count must be an integer"),
        ([1, 0, 1], None, ValueError, "offsets has the groups of 3 elements, but x has 2"),
    ],
)
def test_bad_ids(index, count, error, message):
    with pytest.raises(error, match=message):
        ns.segment_softmax([0.0, 1.0], ns.groups_of(index, count))


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_each_librarys_sort_gives_the_same_groups(library):
    xp, ids = pytest.importorskip(library), np.random.default_rng(0).integers(9, size=50)
    on_cpu = xp.from_dlpack(ids.astype(np.int32))
    for count in (None, 12):
        ours, expected = (ns.groups_of(each, count) for each in (on_cpu, ids))
        assert all(np.array_equal(*pair) for pair in zip(ours, expected, strict=True))
    with pytest.raises(ValueError, match="index holds 8"):
        ns.groups_of(on_cpu, 8)
