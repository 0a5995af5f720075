"""What a plan's picture says, against every read of the input that its kernels make."""

from typing import NamedTuple

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax._inspect.holders import holders, rows_and_places
from numba_softmax._inspect.residence import rows_of_block, stretches
from numba_softmax._plan.build import Tiling
from numba_softmax._problem.layout import CACHE_LINE_BYTES, dense_spec

from ..cuda.test_tilings import TILINGS, force, name_of  # noqa: F401
from ..reference import logits
from ..tiers import case

pytestmark = pytest.mark.simulator
# How often an element is loaded from global memory to registers, and copied to shared memory.
LOADS_AND_COPIES = {
    "registers": (1, 0),
    "shared": (0, 1),
    "tile": (0, 1),
    "read_twice": (2, 0),
    "read_once": (1, 0),
}


class Reads(NamedTuple):
    """One entry for each time that an element is read from global memory."""

    row: np.ndarray
    place: np.ndarray
    is_copy: np.ndarray
    block: np.ndarray
    part: np.ndarray
    thread: np.ndarray


@pytest.fixture
def run(monkeypatch):
    """Give `run(function, x, **arguments)`, which returns the call's plan and its `Reads`."""
    from numba_softmax._cuda.arch.simulator.machine import Memory, current

    accesses = []
    read, copy = Memory.read, Memory.copy

    def logged_read(memory, space, address, size, shifted):
        accesses.append((int(address), size, False, *current.block.index[:2], current.index.x))
        return read(memory, space, address, size, shifted)

    def logged_copy(memory, to_space, to, from_space, source, size):
        accesses.append((int(source), size, True, *current.block.index[:2], current.index.x))
        copy(memory, to_space, to, from_space, source, size)

    monkeypatch.setattr(Memory, "read", logged_read)
    monkeypatch.setattr(Memory, "copy", logged_copy)

    def run(function, x, **arguments):
        accesses.clear()
        plan = ns.explain(x, function=function, device="cuda", **arguments)
        function(x, kernel=plan, **arguments)
        table = np.array(
            [
                (offset, *rest)
                for address, size, *rest in accesses
                for offset in range(address - x.ctypes.data, address - x.ctypes.data + size)
                if 0 <= offset < x.nbytes and offset % x.itemsize == 0
            ]
        ).T
        return plan, Reads(*rows_and_places(table[0], plan._answer.plan.params), *table[1:])

    return run


def aligned_logits(shape):
    x = dense_spec(shape, "float32").on_a_cache_line()
    x[...] = logits(shape)
    return x


def counts(reads, chosen, rows, length):
    table = np.zeros((rows.stop, length), int)
    chosen = chosen & (reads.row >= rows.start) & (reads.row < rows.stop)
    np.add.at(table, (reads.row[chosen], reads.place[chosen]), 1)
    return table[rows.start :]


def slack(launch, params):
    """Return how far alignment may move a border along the row. Without ends, it moves none."""
    config = launch.config
    if config.fold:
        starts_early = config.fold == "flat" and params.slab_width * params.length % 32
        return 2 * params.fold.lap_length if config.vectors_wrap or starts_early else 0
    has_one_residence = config.storage in ("registers", "tile")
    return CACHE_LINE_BYTES // 4 if config.head_tail_size and not has_one_residence else 0


@pytest.mark.parametrize(
    ("tiling", "shapes", "function"),
    [
        case(tiling, shapes, function, quick=quick, id=f"{name_of(tiling)}-{function.__name__}")
        for tiling, shapes in TILINGS
        for function in (ns.softmax, ns.logsumexp)
        if function is ns.softmax or (tiling.storage == "streamed" and tiling.parts <= 2)
        for quick in [tiling.storage == "partly_shared" and not tiling.fold]
    ],
)
def test_each_stretch_is_read_as_the_picture_says(force, run, tiling, shapes, function):  # noqa: F811
    force(tiling)
    for shape in shapes[:2]:
        x = aligned_logits(shape)
        plan, reads = run(function, x, axis=1)
        launch, params = plan._launch, plan._answer.plan.params
        margin = slack(launch, params)
        assert [i for each in stretches(launch, params) for i in each.places] == [*range(shape[1])]

        for block in range(launch.grid[0]):
            rows = rows_of_block(launch, params, block)
            for part, places, residence in stretches(launch, params):
                is_own = (reads.block == block) & (reads.part == part)
                inner = places[margin : len(places) - margin]
                for is_copy, expected in enumerate(LOADS_AND_COPIES[residence]):
                    found = counts(reads, is_own & (reads.is_copy == is_copy), rows, shape[1])
                    if tiling.waves > 1 and tiling.fold == "strips":
                        # The block's vectors in a later wave reach into this strip's edges.
                        found = found[launch.config.vector_size : -launch.config.vector_size]
                    np.testing.assert_array_equal(found[:, inner], expected)
        if tiling.waves == 1:
            assert rows.stop == x.size // shape[1]

        threads = holders(launch, params, plan.layout.misalignments)
        assert threads.size
        if tiling.storage != "tile":  # Other threads copy a tile than hold its elements.
            is_first = (reads.block == 0) & (reads.part == 0)
            seen = set(
                zip(*np.array([reads.row, reads.place, reads.thread])[:, is_first], strict=True)
            )
            assert all((*at, thread) in seen for at, thread in np.ndenumerate(threads))


@pytest.mark.parametrize(
    "sync", [case("none", quick=True), case("launches", quick=False)], ids=["one", "two"]
)
def test_a_draw_reads_the_row_once_and_one_run_again(force, run, sync):  # noqa: F811
    force(Tiling("summaries", 32, 0, sync=sync, block_size=0))
    length = 1024 if sync == "none" else 9216
    plan, reads = run(ns.sample, aligned_logits((1, length)), uniform=0.5)
    launch, params = plan._launch, plan._answer.plan.params
    assert launch.grid[1] == (1 if sync == "none" else 2)

    for part, places, residence in stretches(launch, params):
        assert residence == "summarised"
        assert counts(reads, reads.part == part, range(1), length)[0, places].all()
    (again,) = np.nonzero(np.bincount(reads.place) > 1)
    assert len(again) == params.part_length
    assert len(set(again // params.part_length)) == 1
