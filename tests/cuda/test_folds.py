"""Columns of every width at every start, in the strided kernel's aligned vectors."""

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax import _plan
from numba_softmax._plan import menu, table
from numba_softmax._plan.build import Tiling
from numba_softmax._runtime import prepared
from numba_softmax._runtime.dispatch import call

from ..reference import FLOATS, assert_right, exact, logits
from ..targets import SIMULATED, Mirror, Target
from ..tiers import case

pytestmark = pytest.mark.kernels
STRIDED = Target("strided")
GUARD = 24  # Elements on either side of an array.
WIDTHS = [*range(1, 71), 197, 1031, 4099]


@pytest.fixture(autouse=True)
def even_short_columns_are_folded(monkeypatch):
    monkeypatch.setattr(table, "LANES", ())
    monkeypatch.setattr(table, "MAX_COLUMN_ONLY_IN_WARPS", 0)
    monkeypatch.setattr(menu, "menu_for", lambda *_, **__: None)  # Also those off the menu.
    prepared.prepare.cache_clear()
    yield
    prepared.prepare.cache_clear()


def placed(values, start):
    """Return a copy that lies `start` elements past an aligned address, and its memory."""
    memory = np.full(values.size + 3 * GUARD, 7, values.dtype)
    first = GUARD + (start - GUARD - memory.ctypes.data // values.itemsize) % (
        16 // values.itemsize
    )
    array = memory[first : first + values.size].reshape(values.shape)
    array[...] = values
    return array, memory


def check_softmax(x, start, out_start):
    out, memory = placed(np.zeros_like(x), out_start)
    x, _ = placed(x, start)
    if SIMULATED:
        ns.softmax(x, 1, out=out, kernel="strided")
    else:
        ns.softmax(Mirror(x), 1, out=Mirror(out, within=memory), kernel="strided").copy_back()
    assert_right(out, "softmax", x, axis=1)
    out[...] = 7
    assert (memory == 7).all()


@pytest.mark.parametrize("width", [case(each, quick=each in (3, 37)) for each in WIDTHS])
def test_every_width_at_every_start(width):
    """The simulator is slow, so there the widths take turns with the types and the starts."""
    for k, dtype in enumerate(FLOATS):
        starts = range(16 // np.dtype(dtype).itemsize)
        if SIMULATED and k != width % len(FLOATS):
            continue
        x = logits((1 + (width < 999), 11 + 99 // width, width), dtype)
        for start in [starts[width // 4 % len(starts)]] if SIMULATED else starts:
            check_softmax(x, start, start)
        check_softmax(x, starts[-1], 0)


@pytest.mark.parametrize("spare", [case(each, quick=each == 1) for each in range(8)])
def test_the_last_strip_may_have_only_a_few_columns(spare, monkeypatch):
    """Strips of 3 vectors of 8 take 17 columns. Their edges cut the vectors in every way."""
    tiling = Tiling("registers", 8, 2, threads_across=3, fold="strips", registers=128)
    monkeypatch.setattr(_plan, "choose", lambda *_: tiling)
    check_softmax(logits((1, 9, 34 + spare), np.float16), 3, 3)


@pytest.mark.parametrize(
    "width", [case(5, quick=True), case(67, quick=False), case(1031, quick=False)]
)
def test_a_nan_in_one_column_reaches_no_other_even_in_place(width):
    x, _ = placed(logits((2, 13, width)), 1)
    x[0, -1, -1] = x[1, 0, 1] = x[1, 5, width // 2] = np.nan
    STRIDED.check("softmax", x, axis=1, out=x)


@pytest.mark.exhaustive
@pytest.mark.parametrize("width", [3, 10, 131])
@pytest.mark.parametrize("dtype", FLOATS[1:3])
def test_every_kind_of_operand_follows_its_slot(width, dtype):
    shape = 2, 21, width
    x, y = placed(logits(shape, dtype), 3)[0], logits(shape, dtype, seed=1)
    targets = np.random.default_rng(0).integers(21, size=(2, width))
    targets[0, 0], targets[1, -1], targets[1, 1] = 0, 20, -100
    temperature = 1 + abs(logits((2, 1, width), seed=2))
    options = {"bias": logits((21, 1), seed=3), "where": y > -2, "sinks": logits(width, seed=4)}
    STRIDED.check("log_softmax", x, axis=1, temperature=temperature, **options)
    STRIDED.check("softmax_backward", x, y, axis=1)
    STRIDED.check("js_divergence", x, y, axis=1, temperature=temperature)
    STRIDED.check("log_prob", x, targets, axis=1, return_entropy=True)
    STRIDED.check("cross_entropy", x, targets, axis=1, weight=abs(logits(21)), label_smoothing=0.1)


@pytest.mark.exhaustive
@pytest.mark.parametrize("width", [3, 131])
def test_the_gradient_of_a_loss_finds_each_columns_target(width):
    x = logits((2, 21, width))
    targets = np.random.default_rng(0).integers(21, size=(2, width))
    options = {"targets": targets, "ignore_index": -100.0, "upstream": 1.0}
    options |= {"target_gradient": 1.0, "label_sum": -1.0}
    (gradient,) = call("cross_entropy_backward", (x, None), 1, options, **STRIDED.run_arguments)
    is_target = np.arange(21)[:, None] == targets[:, None]
    probabilities = exact("softmax", x, axis=1).astype(float)
    np.testing.assert_allclose(gradient, np.where(is_target, 1, -probabilities), atol=1e-6)


def test_odd_widths_get_whole_vectors_with_or_without_clusters():
    for gpu in ("T4", "H100"):
        for shape in ((651, 19888, 6), (1, 131051, 665), (40, 150, 21025)):
            x = np.empty(shape, np.float16)
            config = ns.explain(x, 1, gpu=gpu)._launch.config
            assert (config.accesses, config.vector_size >= 4) == (("vector", "vector"), True)
