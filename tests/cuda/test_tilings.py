"""Each storage with each scope, in plans small enough for the simulator."""

import numpy as np
import pytest

from numba_softmax import _plan
from numba_softmax._plan.build import Tiling
from numba_softmax._runtime import prepared, replay

from ..operations.test_layouts import misaligned
from ..reference import FLOATS, logits, operands
from ..targets import Target
from ..tiers import case

pytestmark = pytest.mark.kernels
BFLOAT16 = FLOATS[1]


def flat(storage, threads, vectors, **rest):
    return Tiling(storage, 1, vectors, threads, fold="flat", registers=128, **rest)


def strips(storage, along, across, vectors, **rest):
    return Tiling(storage, along, vectors, across, fold="strips", registers=128, **rest)


# A tiling, and shapes at its boundaries. Three dimensions are reduced along the middle one.
TILINGS = [
    (Tiling("registers", 1, 2, block_size=32), [(33, 8), (3, 4)]),
    (Tiling("registers", 4, 3, block_size=32), [(9, 48), (9, 51), (9, 33)]),
    (Tiling("registers", 32, 1, block_size=64), [(3, 128), (3, 127)]),
    (Tiling("registers", 96, 2), [(2, 768), (4, 741), (1, 260)]),
    (Tiling("registers", 32, 2, parts=3, block_size=0), [(2, 768), (2, 601), (1, 40)]),
    (Tiling("registers", 32, 2, parts=3, sync="grid"), [(2, 768), (2, 601)]),
    (Tiling("shared", 64, 2), [(2, 1536), (3, 1029)]),
    (Tiling("shared", 32, 2, parts=2), [(2, 1536), (3, 1029)]),
    (Tiling("shared", 32, 2, parts=2, sync="grid"), [(2, 1029)]),
    (Tiling("partly_shared", 32, 2, parts=2, staging_bytes=2048), [(2, 1536), (3, 2029)]),
    (Tiling("streamed", 32, 1, block_size=0), [(1, 128 * 35), (2, 129)]),
    (Tiling("streamed", 32, 2, parts=2), [(2, 1029)]),
    (Tiling("streamed", 32, 1, parts=34, sync="launches"), [(1, 34 * 64 - 1)]),
    (Tiling("streamed", 32, 2, parts=3, sync="grid"), [(2, 1029)]),
    (Tiling("tile", 1, 12, block_size=32, staging_bytes=2560), [(70, 10), (1, 3), (30, 7, 3)]),
    (Tiling("tile", 4, 8, block_size=32, staging_bytes=256), [(19, 31), (3, 32, 5)]),
    (Tiling("registers", 1, 3, threads_across=32, block_size=32), [(2, 3, 136), (2, 2, 33)]),
    (Tiling("registers", 4, 2, threads_across=4, block_size=32), [(3, 8, 24), (3, 5, 3)]),
    (flat("registers", 30, 4), [(2, 120, 3), (3, 41, 5), (2, 7, 12)]),
    (flat("registers", 21, 2, parts=2), [(2, 23, 7), (1, 53, 3)]),
    (flat("shared", 33, 2, parts=3), [(2, 99, 11)]),
    (
        flat("partly_shared", 32, 2, parts=2, sync="grid", staging_bytes=1024),
        [(1, 199, 8), (2, 399, 2)],
    ),
    (flat("partly_shared", 19, 1, parts=13, sync="grid", staging_bytes=512), [(1, 103, 19)]),
    (
        flat("partly_shared", 30, 1, parts=2, sync="grid", staging_bytes=1024, waves=2),
        [(3, 151, 5)],
    ),
    (
        strips("partly_shared", 8, 4, 1, parts=2, sync="grid", staging_bytes=4096, waves=3),
        [(1, 99, 53)],
    ),
    (flat("streamed", 30, 2, parts=3, sync="launches"), [(2, 201, 5)]),
    (flat("streamed", 19, 1, parts=13, sync="launches"), [(1, 103, 19)]),
    (strips("registers", 8, 4, 4), [(2, 32, 24), (2, 29, 37)]),
    (strips("shared", 8, 5, 2, parts=3), [(1, 70, 40), (2, 50, 35)]),
    (strips("streamed", 8, 4, 2), [(1, 39, 136), (2, 39, 17)]),
    (
        strips("streamed", 8, 4, 2, parts=3, sync="launches"),
        [(1, 75, 40), (1, 75, 27), (1, 75, 33)],
    ),
    (Tiling("partly_shared", 64, 2, staging_bytes=4096), [(2, 2048), (3, 2029)]),
]


@pytest.fixture
def force(monkeypatch):
    def force(tiling):
        monkeypatch.setattr(_plan, "choose", lambda *_: tiling)
        monkeypatch.setattr("numba_softmax._selection.plan.for_selection", lambda *_: tiling)

    yield force
    prepared.prepare.cache_clear()
    replay.recipes.clear()


CALLS = [
    ("softmax", np.float32),
    ("log_softmax", BFLOAT16),
    ("logsumexp", np.float32),
    ("softmax_backward", np.float32),
]


def name_of(tiling):
    return "-".join(map(str, (*tiling[:6], tiling.fold, tiling.waves)))


@pytest.mark.parametrize(
    ("tiling", "shapes", "function", "dtype"),
    [
        case(*tiling, *call, quick=n % len(CALLS) == k, id=f"{name_of(tiling[0])}-{call[0]}")
        for n, tiling in enumerate(TILINGS)
        for k, call in enumerate(CALLS)
    ],
)
def test_tiling(force, tiling, shapes, function, dtype):
    if tiling.storage in ("shared", "partly_shared") and function == "logsumexp":
        function, dtype = "softmax", np.float64  # A row that is read once is never staged.
    force(tiling)
    for shape in shapes:
        Target("auto").check(function, *operands(function, shape, dtype, axis=1), axis=1)


@pytest.mark.parametrize(
    ("tiling", "shapes"), TILINGS, ids=[name_of(tiling) for tiling, _ in TILINGS]
)
@pytest.mark.exhaustive
def test_tiling_with_options(force, tiling, shapes):
    """Options for each element and for each row, and then a state of four numbers."""
    force(tiling)
    x, rng = logits(shapes[-1]), np.random.default_rng(0)
    per_row, causal = x[:, :1].shape, {"causal": True} if x.ndim == 2 else {}
    temperature = rng.uniform(0.3, 2, per_row).astype(np.float32)
    options = {"where": rng.random(x.shape[1:]) < 0.8, "sinks": logits(per_row, seed=1), **causal}
    Target("auto").check("softmax", x, axis=1, scale=-1.5, temperature=temperature, **options)
    if tiling.storage not in ("shared", "partly_shared"):
        targets, weight = rng.integers(0, x.shape[1], x[:, 0].shape), rng.random(x.shape[1])
        options = {"weight": weight, "label_smoothing": 0.3, "reduction": "none"}
        Target("auto").check(
            "cross_entropy", x, targets, axis=1, temperature=temperature, **options
        )


@pytest.mark.parametrize("skip", [1, 3])
def test_tiles_at_any_alignment(force, skip):
    force(Tiling("tile", 1, 8, block_size=32, staging_bytes=256))
    (x,) = operands("softmax", (70, 7), BFLOAT16)
    Target("auto").check("softmax", misaligned(x, skip), out=misaligned(x, 2 * skip))
