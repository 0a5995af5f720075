"""A plan's name, source and picture. `test_picture.py` checks what the picture claims."""

import inspect
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax._inspect.code import source_name
from numba_softmax._inspect.holders import holders
from numba_softmax._inspect.residence import stretches

# The files that a plan of each name may show. No file is named after another plan's kernel.
FILES = {
    "warp": {"warp", "router", "sampler"},
    "block": {"block", "sampler"},
    "cluster": {"cluster", "sampler"},
    "online": {"online"},
    "cooperative": {"cooperative"},
    "strided": {"kernels"},
    "selection": {"selection"},
}
# What a plan's reason says of each residence in its picture.
REASONS = {
    "registers": "stays in the registers",
    "shared": "stays in the shared memory",
    "tile": "arrives in a tile",
    "read_twice": "streamed",
    "read_once": "streamed",
    "summarised": "is read once",
}
DRAW = {"function": ns.sample, "uniform": 0.5}
CALLS = [{}, {"function": ns.logsumexp}, {**DRAW, "top_p": 0.9}]
LENGTHS = [10, 128, 1001, 8192, 24000, 50257, 131072, 10**7]


def plan_of(shape, axis=-1, dtype="float32", **arguments):
    return ns.explain(ns.placeholder(shape, dtype), axis, **arguments)


def holders_of(plan):
    return holders(plan._launch, plan._answer.plan.params, plan._answer.launched.misalignments)


@pytest.mark.parametrize("gpu", ns.GPUS)
def test_the_name_the_source_and_the_picture_agree(gpu):
    pytest.importorskip("cuda.core", reason="needs the cu12 or cu13 extra")
    from numba_softmax._cuda.factories import factory_of

    plans = [
        plan_of((rows, length), dtype=dtype, gpu=gpu, **call)
        for rows, length, dtype, call in product((2, 2048), LENGTHS, ("float16", "float32"), CALLS)
    ]
    plans += [plan_of((length, width), 0, gpu=gpu) for length in LENGTHS for width in (3, 1000)]
    plans += plan_of((2048, 50257), gpu=gpu).alternatives()
    plans += plan_of((2048, 8192), gpu=gpu).alternatives()
    for plan in plans:
        compiled = Path(inspect.getsourcefile(factory_of(plan._launch.config)))
        assert compiled.stem in FILES[plan.kernel], plan
        assert plan.source() == compiled.read_text()
        for stretch in stretches(plan._launch, plan._answer.plan.params):
            assert REASONS[stretch.residence] in plan.reason
    assert {plan.kernel for plan in plans} >= FILES.keys() - {"cluster"}


def test_a_partly_staged_row_is_the_online_kernels():
    plan = plan_of((2048, 50257), gpu="A100")
    forced = plan_of((2048, 50257), gpu="A100", kernel=plan.kernel)
    assert (plan.kernel, plan.source()) == ("online", forced.source())
    residences = [each.residence for each in stretches(plan._launch, plan._answer.plan.params)]
    assert residences == ["shared", "read_twice"]


def test_a_reason_counts_in_words_and_says_why_rows_are_split():
    assert plan_of((64, 50257), gpu="A100").reason.endswith(
        "a thread takes 8 vectors of 4 at a time; "
        "one block for each row would not fill this GPU, which has no clusters"
    )
    assert plan_of((1, 10**7), gpu="H100").reason.endswith("would not fill this GPU")
    assert "fill" not in plan_of((9999, 50257), gpu="A100").reason
    for call in CALLS:
        assert plan_of((1, 50257), gpu="H100", **call).reason.startswith("1 row of 50257")


@pytest.mark.exhaustive
def test_a_picture_says_which_rows_and_blocks_it_shows():
    pytest.importorskip("matplotlib")
    figure = plan_of((64, 50257), gpu="A100").plot()
    assert "The first 3 of 64 rows" in figure.axes[0].get_title("left")
    assert any("blockIdx.y the part" in text.get_text() for text in figure.legends[0].texts)
    assert all(text.get_text().startswith("w") for text in figure.axes[1].texts)


def test_the_picture_is_of_the_warp_kernels_own_indexing():
    plan = plan_of((9999, 128), gpu="H100")
    lanes = plan._launch.config.lanes_per_row  # Of a row. They take its vectors in turn.
    row, place = np.indices((plan.block_size // lanes, 128))
    np.testing.assert_array_equal(holders_of(plan), row * lanes + place // 4 % lanes)


@pytest.mark.exhaustive
def test_an_overlapping_or_causal_row_is_drawn_like_any_other():
    expected = holders_of(plan_of((99999, 128), gpu="H100"))
    x = np.broadcast_to(np.empty(128, np.float32), (99999, 128))
    np.testing.assert_array_equal(holders_of(ns.explain(x, gpu="H100")), expected)
    windows = np.lib.stride_tricks.sliding_window_view(np.empty(9999, np.float32), 128)
    assert holders_of(ns.explain(windows, gpu="H100")).shape[1] == 128
    assert holders_of(plan_of((999, 128, 128), gpu="H100", causal=True)).shape[1] == 128


X = ns.placeholder((64, 5000), "float32")
LONG = ns.placeholder((2, 10**8 + 1), "float16")


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("x", "axis", "gpu", "arguments", "phrases"),
    [
        (ns.placeholder((2048, 50257), "float32"), 1, "A100", {}, ["shared memory", "read twice"]),
        (ns.placeholder((9999999, 7), "float16"), 1, "T4", {}, ["once into shared memory"]),
        (np.empty((9, 200, 300), np.float32)[:, ::-1], 1, "H100", {}, ["of a column"]),
        (ns.placeholder((10**8, 3), "float32"), 0, "T4", {}, ["read twice"]),
        (LONG, 1, "T4", {"function": ns.js_divergence, "y": LONG}, ["not kept", "one by one"]),
        (X, 1, "H100", DRAW, ["maximum and sum", "read again"]),
    ],
)
def test_a_picture_can_be_read(x, axis, gpu, arguments, phrases):
    pytest.importorskip("matplotlib")
    plan = ns.explain(x, axis, gpu=gpu, **arguments)
    figure = plan.plot()
    file = source_name(plan._launch.config)
    assert f'"{plan.kernel}" kernel, in {file}' in figure.get_suptitle()
    assert plan.source() == (Path(ns.__file__).parent / file).read_text()
    legend = " ".join(text.get_text() for text in figure.legends[0].texts)
    assert all(phrase in legend for phrase in phrases), legend

    assert len(figure.axes) == 3
    for panel in figure.axes:
        assert panel.texts
        assert all([panel.get_xlabel(), panel.get_ylabel()])
        boxes = [text.get_window_extent() for text in panel.texts]
        assert not any(a.fully_overlaps(b) for a, b in combinations(boxes, 2))
    drawn = figure.get_tightbbox()
    assert 0 <= drawn.x0 < drawn.x1 <= figure.get_figwidth()
