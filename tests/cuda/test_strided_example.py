"""The example at the head of `_cuda/kernels/strided/`, against what the kernel really does."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax._plan.build import Tiling
from numba_softmax._plan.config import END_ELEMENTS
from numba_softmax._problem.layout import dense_spec

from .test_tilings import force  # noqa: F401

pytestmark = pytest.mark.simulator
TILING = Tiling("registers", threads_per_row=1, vectors=2, threads_across=24, fold="flat")
STATE_BYTES = 8


def assert_page_says(*words):
    from numba_softmax._cuda.kernels import strided

    assert " ".join(map(str, words)) in " ".join(strided.__doc__.replace("|", " ").split())


@pytest.fixture
def trace(force, monkeypatch):  # noqa: F811
    """Run the example, and give what each thread touched in memory.

    `loads` and `stores` have the page's numbers of the elements in each access of a thread. `slots`
    has those that it touched after each number of barriers, and `totals` their contents there.
    """
    from numba_softmax._cuda.arch.simulator.machine import Block, Memory, current
    from numba_softmax._cuda.kernels.strided.slots import shared_slots

    force(TILING)
    x, out = (dense_spec((50, 3), "float32").on_a_cache_line() for _ in range(2))
    x[...] = np.log(np.arange(1, 151).reshape(50, 3))
    plan = ns.explain(x, 0, device="cuda")._answer.plan
    shared = shared_slots(plan.launches[0].config)
    slot_at = {shared.address(slot): slot for slot in range(96)}
    slot_at |= {shared.end_address(slot): f"end {slot}" for slot in range(2 * END_ELEMENTS)}

    loads, stores, slots = defaultdict(list), defaultdict(list), defaultdict(list)
    barriers, totals = defaultdict(int), {}
    view, syncthreads = Memory.view, Block.syncthreads

    def logged_view(memory, space, address, size, block=None):
        thread = current.index.x
        if space == "shared":
            slots[thread, barriers[thread]].append(slot_at[address])
        for array, log in (x, loads), (out, stores):
            if 0 <= (offset := address - array.ctypes.data) < array.nbytes:
                log[thread].append([*range(offset // 4 + 1, (offset + size) // 4 + 1)])
        return view(memory, space, address, size, block)

    def logged_syncthreads(block):
        thread = current.index.x
        syncthreads(block)
        barriers[thread] += 1
        if thread == 0:
            for address, slot in slot_at.items():
                maximum, total = block.shared[address : address + STATE_BYTES].view(np.float32)
                totals[slot, barriers[thread]] = np.exp(maximum) * total
        syncthreads(block)  # The others wait until thread 0 has looked.

    monkeypatch.setattr(Memory, "view", logged_view)
    monkeypatch.setattr(Block, "syncthreads", logged_syncthreads)
    ns.softmax(x, 0, out=out, device="cuda")
    return SimpleNamespace(
        plan=plan, loads=loads, stores=stores, slots=slots, totals=totals, out=out.ravel()
    )


def test_the_plan_and_the_loads(trace):
    (launch,) = trace.plan.launches
    assert launch.grid == (1, 1)
    assert_page_says("one block of", launch.block_size, "threads")
    names = "strip_width", "lap_length", "threads", "parts", "lanes_log2"
    assert_page_says(*(f"{name}={getattr(trace.plan.params.fold, name)}" for name in names))

    for lap in range(2):
        elements = [element for thread in range(3) for element in trace.loads[thread][lap]]
        assert_page_says("lap", lap, *elements)
        assert_page_says("column", *((element - 1) % 3 for element in elements))
    vectors = [sum(len(load) == 4 for load in trace.loads[thread]) for thread in range(32)]
    assert vectors == [2] * 13 + [1] * 11 + [0] * 8
    assert_page_says("thread 12's in lap 1, so threads 13 to 23 have only one. Threads 24 to 31")
    singles = {t: load[0] for t in range(32) for load in trace.loads[t] if len(load) == 1}
    assert singles.keys() == {16, 17}
    assert_page_says(f"thread 16 takes {singles[16]}, and thread 17 takes {singles[17]}.")


def test_the_states_and_the_stores(trace):
    own_slots = trace.slots[1, 0][1:]  # First comes its slot for the ends, which it leaves empty.
    assert_page_says("column", *(slot % 3 for slot in own_slots), "total")
    assert_page_says("total", *(round(trace.totals[s, 1]) for s in own_slots), "slot", *own_slots)
    assert [round(trace.totals[f"end {slot}", 1]) for slot in (16, 17)] == [150, 149]

    for thread in (8, 9, 15):
        assert_page_says("thread", thread, "reads slots", *trace.slots[thread, 1][:4])
    assert trace.slots[8, 1][4:] == ["end 17", 1]
    assert_page_says("also reads the ends' slot 17.")
    totals = [round(trace.totals[slot, 2]) for slot in range(3)]
    assert_page_says("with the totals {}, {} and {}.".format(*totals))

    assert_page_says("thread 1 reads slots {}, {}, {} and {},".format(*trace.slots[1, 2]))
    for thread in range(32):
        assert sorted(trace.stores[thread]) == sorted(trace.loads[thread])
    assert_page_says(*(f"{n}/{round(n / trace.out[n - 1])}" for n in trace.stores[1][0]))


def test_the_strip_of_a_wide_slab(force, monkeypatch):  # noqa: F811
    from numba_softmax._cuda.arch.simulator.machine import Memory, current

    force(Tiling("registers", threads_per_row=4, vectors=1, threads_across=3, fold="strips"))
    x, out = (dense_spec((4, 33), "float32").on_a_cache_line() for _ in range(2))
    x[...] = 0
    loaded, stored = defaultdict(list), defaultdict(list)  # Columns, by the second strip's threads.
    view = Memory.view

    def logged_view(memory, space, address, size, block=None):
        for array, log in (x, loaded), (out, stored):
            offset = address - array.ctypes.data
            if current.block.index.x == 1 and 0 <= offset < array.nbytes:
                log[current.index.x] += [(offset // 4 + k) % 33 for k in range(size // 4)]
        return view(memory, space, address, size, block)

    monkeypatch.setattr(Memory, "view", logged_view)
    ns.softmax(x, 0, out=out, device="cuda")
    for row in range(2):
        threads = range(3 * row, 3 * row + 3)
        drawn = [
            str(column) if column in stored[t] else "." for t in threads for column in loaded[t]
        ]
        assert_page_says(
            "slab row", row, f"[{' '.join(drawn)}]", "threads {}, {} and {}".format(*threads)
        )
