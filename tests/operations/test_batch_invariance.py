"""With `batch_invariant`, a row has the same bits alone, in any batch and at any address."""

import numpy as np
import pytest

from ..reference import FLOATS, logits
from ..targets import SIMULATED, TARGETS
from ..tiers import exhaustive

# The planner chooses the kernel. The simulator is too slow for many rows, or for a vocabulary.
each_target = pytest.mark.parametrize(
    "runner", [each for each in TARGETS if each.name in ("cpu", "auto")], ids=lambda each: each.name
)
BATCHES = (2, 5) if SIMULATED else (2, 3, 17, 130)
LENGTHS = [37, exhaustive(6), exhaustive(1024), exhaustive(1030), 4100, exhaustive(9001)]
LENGTHS += [exhaustive(50004)] if SIMULATED else [exhaustive(50257), exhaustive(151936)]


def in_batch(row, rows, place, offset):
    """Return a batch with `row` in it, which starts `offset` elements into its memory."""
    batch = logits(offset + rows * row.size, row.dtype, seed=rows)[offset:].reshape(rows, -1)
    batch[place] = row
    return batch


def run(runner, name, x, **options):
    arguments = (np.full(len(x), 3),) if name in ("cross_entropy", "log_prob") else ()
    options |= {"reduction": "none"} if name == "cross_entropy" else {}
    return runner.check(name, x, *arguments, batch_invariant=True, **options)


@each_target
@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize(
    "name",
    ["softmax", *map(exhaustive, ("logsumexp", "entropy", "cross_entropy"))],
)
def test_alone_and_in_batches(runner, name, length):
    (row,) = logits((1, length))
    (alone,) = run(runner, name, row[None])
    for rows in BATCHES[:1] if length > 5000 and SIMULATED else BATCHES:
        place = rows // 2
        batch = in_batch(row, rows, place, offset=rows % 4)
        assert run(runner, name, batch)[place].tobytes() == alone.tobytes()


@each_target
@pytest.mark.parametrize("length", [exhaustive(37), 1500, exhaustive(9004)])
@pytest.mark.exhaustive
def test_log_prob_is_log_softmax_at_the_index(runner, length):
    x = logits((2 if SIMULATED else 40, length), FLOATS[1])
    options = {"temperature": 0.7, "softcap": 20.0}
    expected = run(runner, "log_softmax", x, dtype="float32", **options)[:, 3].tobytes()
    assert run(runner, "log_prob", x, **options).tobytes() == expected
    indices = np.full(len(x), 3)
    pair = runner.call("log_prob", x, indices, return_entropy=True, batch_invariant=True, **options)
    assert pair[0].tobytes() == expected


@each_target
def test_any_layout_of_the_input_and_the_result(runner):
    x = logits((20, 40))
    expected = run(runner, "softmax", x)
    unaligned = np.zeros((20, 43), np.float32)[:, 1:41]
    np.testing.assert_array_equal(run(runner, "softmax", x, out=unaligned), expected)
    np.testing.assert_array_equal(run(runner, "softmax", np.asfortranarray(x)), expected)


@each_target
@pytest.mark.exhaustive
def test_so_is_the_log_probability_of_a_draw(runner):
    x, temperature = logits((3, 1500), FLOATS[1]), np.float32([[0.7], [0], [1]])
    x[2, 0] = np.nan
    options = {"temperature": temperature, "batch_invariant": True}
    indices, log_p = runner.call("sample", x, np.full(3, 0.5), return_log_prob=True, **options)
    np.testing.assert_array_equal(indices, runner.call("sample", x, np.full(3, 0.5), **options))
    options["temperature"] = temperature[:1]
    np.testing.assert_array_equal(
        log_p, [*runner.call("log_prob", x[:1], indices[:1], **options), 0, np.nan]
    )


@each_target
@pytest.mark.parametrize("length", [exhaustive(90), exhaustive(1500)])
def test_a_row_whose_filters_are_off_has_the_bits_of_a_call_with_none(runner, length):
    x, uniform = logits((3, length)), np.array([0.3, 0.6, 0.9])
    filters = {"top_k": np.array([[0], [5], [0]]), "top_p": np.float32([[1], [0.8], [1]])}
    options = {"temperature": 0.7, "batch_invariant": True}
    results = {}
    for name, given in (("none", options), ("some", options | filters)):
        drawn = runner.call("sample", x, uniform, return_log_prob=True, **given)
        results[name] = (
            *drawn,
            runner.call("log_softmax", x, **given),
            runner.call("softmax", x, **given),
        )
    for without, beside_filters in zip(*results.values(), strict=True):
        np.testing.assert_array_equal(without[::2], beside_filters[::2])
    indices, log_p, of_all, _ = results["some"]
    np.testing.assert_array_equal(log_p, of_all[np.arange(3), indices])
    assert np.isfinite(of_all[1]).sum() <= 5
