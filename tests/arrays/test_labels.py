"""pandas and xarray operands, whose labels must agree with their positions."""

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax import special

from ..reference import assert_right

pd = pytest.importorskip("pandas")
xr = pytest.importorskip("xarray")

UTILITIES = pd.DataFrame([[1.0, 2.0], [3.0, 5.0]], index=["mon", "tue"], columns=["car", "bus"])
SWAPPED = UTILITIES[["bus", "car"]]


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("where", lambda x: ns.softmax(x, where=SWAPPED > 1)),
        ("bias", lambda x: ns.log_softmax(x, bias=SWAPPED.iloc[0])),
        ("y", lambda x: ns.kl_divergence(x, SWAPPED)),
        ("b", lambda x: special.logsumexp(x, b=SWAPPED)),
        ("weight", lambda x: ns.cross_entropy(x, [0, 1], weight=SWAPPED.iloc[0])),
    ],
)
def test_columns_in_another_order(name, call):
    with pytest.raises(ValueError, match=rf"{name} has the labels \['bus', 'car'\] where"):
        call(UTILITIES)


def test_targets_in_another_order():
    with pytest.raises(ValueError, match=r"targets has the labels \['tue', 'mon'\]"):
        ns.cross_entropy(UTILITIES, pd.Series([0, 1], index=["tue", "mon"]))


def test_a_bias_along_another_dimension_of_the_same_length():
    x = xr.DataArray(UTILITIES.to_numpy(), dims=["day", "mode"])
    with pytest.raises(ValueError, match="bias has the dimension 'day' where x has 'mode'"):
        ns.softmax(x, bias=x[:, 0])
    assert_right(ns.softmax(x, bias=x[0]), "softmax", x.values, bias=x.values[0])


def test_labels_that_agree_and_operands_with_none():
    x, where = UTILITIES.to_numpy(), UTILITIES > 1
    for given in (where, where.to_numpy()):
        assert_right(ns.softmax(UTILITIES, where=given), "softmax", x, where=x > 1)
    targets = pd.Series([0, 1], index=UTILITIES.index)
    assert_right(ns.cross_entropy(UTILITIES, targets), "cross_entropy", x, np.arange(2))


def test_equal_labels_in_indexes_of_other_types_and_a_batch_of_one():
    x = pd.Series([0.0, 0.0])
    assert ns.softmax(x, bias=x.set_axis(pd.Index([0, 1], dtype="Int64"))).tolist() == [0.5, 0.5]
    x = xr.DataArray([[0.0, 0.0]], dims=["day", "mode"])
    assert ns.softmax(x, bias=x.rename(day="one")).tolist() == [[0.5, 0.5]]


def test_a_result_with_no_axes_is_a_number_to_pandas_and_to_round():
    frame = pd.DataFrame({"trip": [0, 0, 1], "utility": [0.0, 0.0, 2.0]})
    totals = frame.groupby("trip").utility.agg(ns.logsumexp)
    assert totals.dtype == np.float64
    np.testing.assert_allclose(totals, [np.log(2), 2])
    assert round(ns.cross_entropy(np.zeros((1, 2)), [0]), 2) == 0.69


@pytest.mark.parametrize("ids", [[0, 0, 1, 1], [1, 0, 1, 0]])
def test_groups_of_an_index_with_other_labels(ids):
    x, index = pd.Series([0.0, 1, 2, 3], list("abcd")), pd.Series(ids, list("acbd"))
    message = r"has the labels \['b', 'c', 'd'\] where the index of groups_of has \['c', 'b', 'd'\]"
    with pytest.raises(ValueError, match=f"x {message}"):
        ns.segment_softmax(x, ns.groups_of(index))
    with pytest.raises(ValueError, match=f"where {message}"):
        ns.segment_logsumexp(x.to_numpy(), ns.groups_of(index), where=x > 0)
    aligned = index.reindex(x.index)
    result = ns.segment_softmax(x, ns.groups_of(aligned))
    assert_right(result, "segment_softmax", x.to_numpy(), ns.groups_of(aligned.to_numpy()))
