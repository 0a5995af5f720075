"""Repeated small calls, and NumPy arrays through a GPU, by the clock."""

import pytest

from .machines import CPU, HAS_GPU, needs_gpu

torch = pytest.importorskip("torch")

from . import repeated_calls as calls  # noqa: E402

ROUNDS = 15
KIBIBYTES = [4, 64, 256, 1024, 4096, 16384, 131072]
TRIPS = [("softmax", size) for size in KIBIBYTES] + [
    (label, size)
    for label in ("logsumexp", "on axis 0", "with `where`")
    for size in (4, 64, 1024, 16384)
]


def cells_of(times):
    ours = times["ours"]
    cells = {"Ours (µs)": 1e6 * ours}
    if "torch" in times:
        cells |= {
            "PyTorch (µs)": 1e6 * times["torch"],
            "Our time / PyTorch's": ours / times["torch"],
        }
    if "baseline" in times:
        cells["Ours / baseline"] = ours / times["baseline"]
    return cells


@needs_gpu
@pytest.mark.parametrize("label", calls.on_the_gpu() if HAS_GPU else [""])
def test_on_the_gpu(race, publish, with_baseline, label):
    timers = with_baseline(calls.gpu_timer, label) | {"torch": calls.gpu_timer(label, False)}
    cells = {"Call": label, **cells_of(race(timers, ROUNDS))}
    publish("small calls", cells, torch.cuda.get_device_name())


@pytest.mark.parametrize("label", calls.on_the_cpu())
def test_on_the_cpu(race, publish, with_baseline, label):
    times = race(with_baseline(calls.cpu_timer, label), ROUNDS)
    publish("small calls on the CPU", {"Call": label, **cells_of(times)}, CPU)


@needs_gpu
@pytest.mark.parametrize(("label", "size"), TRIPS)
def test_through_the_gpu(race, publish, with_baseline, label, size):
    timers = with_baseline(calls.trip_timer, label, size)
    times = race(timers | {"torch": calls.trip_timer(label, size, False)}, ROUNDS)
    name = f"{label}, {size} KiB" if size < 1024 else f"{label}, {size // 1024} MiB"
    publish("trips", {"Call": name, **cells_of(times)}, f"{torch.cuda.get_device_name()} and {CPU}")
