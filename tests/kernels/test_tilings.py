"""Each way of holding a row with each way of meeting, in plans small enough for the simulator."""

import numpy as np
import pytest

from numba_softmax import _on_gpu, _plan
from numba_softmax._plan.build import Tiling

from ..reference import FLOATS, logits, operands
from ..targets import KERNEL_TARGETS, Target
from .test_layouts import misaligned

pytestmark = pytest.mark.skipif(
    not KERNEL_TARGETS, reason="runs on a GPU and in the simulator's process"
)
BFLOAT16 = FLOATS[1]

# A tiling, and shapes at its boundaries. Three dimensions are reduced along the middle one.
TILINGS = [
    (Tiling("registers", 1, 2, threads=32), [(33, 8), (3, 4)]),
    (Tiling("registers", 4, 3, threads=32), [(9, 48), (9, 51), (9, 33)]),
    (Tiling("registers", 32, 1, threads=64), [(3, 128), (3, 127)]),
    (Tiling("registers", 96, 2), [(2, 768), (4, 741), (1, 260)]),
    (Tiling("registers", 32, 2, parts=3, threads=0), [(2, 768), (2, 601), (1, 40)]),
    (Tiling("registers", 32, 2, parts=3, meeting="grid"), [(2, 768), (2, 601)]),
    (Tiling("shared", 64, 2), [(2, 1536), (3, 1029)]),
    (Tiling("shared", 32, 2, parts=2), [(2, 1536), (3, 1029)]),
    (Tiling("shared", 32, 2, parts=2, meeting="grid"), [(2, 1029)]),
    (Tiling("spill", 32, 2, parts=2, room=2048), [(2, 1536), (3, 2029)]),
    (Tiling("spill", 16, 2, across=2, parts=2, meeting="grid", room=1024), [(1, 199, 8)]),
    (Tiling("stream", 32, 1, threads=0), [(1, 128 * 35), (2, 129)]),
    (Tiling("stream", 32, 2, parts=2), [(2, 1029)]),
    (Tiling("stream", 32, 1, parts=34, meeting="launches"), [(1, 34 * 64 - 1)]),
    (Tiling("stream", 32, 2, parts=3, meeting="grid"), [(2, 1029)]),
    (Tiling("tile", 1, 12, threads=32, room=2560), [(70, 10), (1, 3), (30, 7, 3)]),
    (Tiling("tile", 4, 8, threads=32, room=256), [(19, 31), (3, 32, 5)]),
    (Tiling("registers", 1, 3, across=32, threads=32), [(2, 3, 136), (2, 2, 33)]),
    (Tiling("registers", 4, 2, across=4, threads=32), [(3, 8, 24), (3, 5, 3)]),
    (Tiling("registers", 24, 2, across=4), [(2, 48, 24), (1, 41, 6)]),
    (Tiling("registers", 16, 2, across=2, parts=2), [(1, 64, 16), (2, 41, 3)]),
    (Tiling("shared", 8, 2, across=8, parts=3), [(1, 100, 40)]),
    (Tiling("stream", 2, 2, across=32), [(1, 19, 136)]),
    (Tiling("stream", 4, 2, across=8, parts=5, meeting="launches"), [(1, 75, 40)]),
    (Tiling("stream", 16, 2, across=2, parts=2, meeting="grid"), [(1, 99, 8), (1, 99, 3)]),
]


@pytest.fixture
def force(monkeypatch):
    yield lambda tiling: monkeypatch.setattr(_plan, "choose", lambda *_: tiling)
    _on_gpu._prepare.cache_clear()


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        ("softmax", np.float32),
        ("log_softmax", BFLOAT16),
        ("logsumexp", np.float32),
        ("softmax_backward", np.float32),
    ],
)
@pytest.mark.parametrize(
    ("tiling", "shapes"), TILINGS, ids=["-".join(map(str, t[:6])) for t, _ in TILINGS]
)
def test_tiling(force, tiling, shapes, function, dtype):
    if tiling.holding in ("shared", "spill") and function == "logsumexp":
        function, dtype = "softmax", np.float64  # A row that is read once needs no shelf.
    force(tiling)
    for shape in shapes:
        Target("auto").check(function, *operands(function, shape, dtype, axis=1), axis=1)


@pytest.mark.parametrize(
    ("tiling", "shapes"), TILINGS, ids=["-".join(map(str, t[:6])) for t, _ in TILINGS]
)
def test_tiling_with_options(force, tiling, shapes):
    """Options for each element and for each row, and then a summary with three totals."""
    force(tiling)
    x, rng = logits(shapes[-1]), np.random.default_rng(0)
    per_row, causal = x[:, :1].shape, {"causal": True} if x.ndim == 2 else {}
    temperature = rng.uniform(0.3, 2, per_row).astype(np.float32)
    options = {"where": rng.random(x.shape[1:]) < 0.8, "sinks": logits(per_row, seed=1), **causal}
    Target("auto").check("softmax", x, axis=1, scale=-1.5, temperature=temperature, **options)
    if tiling.holding not in ("shared", "spill"):
        targets, weight = rng.integers(0, x.shape[1], x[:, 0].shape), rng.random(x.shape[1])
        options = {"weight": weight, "label_smoothing": 0.3, "reduction": "none"}
        Target("auto").check(
            "cross_entropy", x, targets, axis=1, temperature=temperature, **options
        )


@pytest.mark.parametrize("skip", [1, 3])
def test_tiles_at_any_alignment(force, skip):
    force(Tiling("tile", 1, 8, threads=32, room=256))
    (x,) = operands("softmax", (70, 7), BFLOAT16)
    Target("auto").check("softmax", misaligned(x, skip), out=misaligned(x, 2 * skip))
