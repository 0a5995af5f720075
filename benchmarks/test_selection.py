"""Sampling and top-k in reads of the logits, and routing beside eager PyTorch."""

from functools import partial

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax._support.dtypes import name_of

from .cases import SHORT_NAMES
from .machines import each_device, needs_gpu

torch = pytest.importorskip("torch")

VOCABULARY = 151936
ROTATED_BYTES = 200e6  # So that the L2 cache is not what is measured.
MAX_BATCHES = 20
JOBS = {
    "Draw": {},
    "Top-k 50, top-p 0.9": {"top_k": 50, "top_p": 0.9},
    "Top-p 0.9": {"top_p": 0.9},
    "Min-p 0.05": {"min_p": 0.05},
    "Top 20": {"k": 20},
    "Top 256": {"k": 256},
}
HARD_ROWS = {
    "flat": lambda x: x / 30,
    "all tied": torch.ones_like,
    "sorted": lambda x: x.sort().values,
    "mostly hidden": lambda x: x.masked_fill(torch.rand_like(x) > 1e-4, -torch.inf),
}
ROUTERS = [
    (8, torch.float32, 65536, 128),
    (8, torch.bfloat16, 65536, 128),
    (8, torch.bfloat16, 4096, 128),
    (8, torch.bfloat16, 64, 128),
    (8, torch.float32, 64, 256),
    (8, torch.float32, 8192, 256),
    (10, torch.bfloat16, 8192, 512),
    (8, torch.float32, 8192, 64),
    (4, torch.bfloat16, 8192, 32),
    (2, torch.float32, 65536, 8),
]


def by_sorting(x, uniform, k=0, top_k=None, top_p=2.0, min_p=0.0):
    """Return the indices that a sort in float64 gives."""
    z = x.double()
    falling, order = z.sort(descending=True, stable=True)
    if k:
        return order[:, :k]
    if top_k:
        falling = falling.masked_fill(falling < falling[:, top_k - 1, None], -torch.inf)
    p = falling.softmax(-1)
    is_kept = (p.cumsum(-1) - p < top_p) & (p >= min_p * p[:, :1]) & (p > 0)
    threshold = falling.masked_fill(~is_kept, torch.inf).amin(-1, keepdim=True)
    running = z.masked_fill(z < threshold, -torch.inf).softmax(-1).cumsum(-1)
    return torch.searchsorted(running, uniform[:, None] * running[:, -1:], right=True)[:, 0]


def ours(x, uniform, k=0, **filters):
    return ns.softmax_top_k(x, k)[1] if k else ns.sample(x, uniform, **filters)


def batches_of(rows, length, dtype, device, change=lambda x: x):
    """A row's time depends on its values, so a small batch has many turns."""
    count = min(int(ROTATED_BYTES / (rows * length * dtype.itemsize)) + 1, MAX_BATCHES)
    logits = (change(3 * torch.randn(rows, length, device=device)) for _ in range(count))
    return [(x.to(dtype), torch.rand(rows, device=device)) for x in logits]


def timer_of(rig, batches, settings):
    """Our indices must be the sort's, but for a draw that rounding tips now and then."""
    x, uniform = batches[0]
    agree = ours(x, uniform, **settings)[:32] == by_sorting(x[:32], uniform[:32], **settings)
    assert agree.float().mean() > 0.9
    return rig.timer(partial(ours, **settings), batches)[0]


def in_reads(rig, race, batches):
    timers = {name: timer_of(rig, batches, settings) for name, settings in JOBS.items()}
    times = race(timers | {"read": rig.timer(lambda x, _: ns.logsumexp(x), batches)[0]})
    read = times.pop("read")
    cells = {"One read (µs)": 1e6 * read}
    for job, seconds in times.items():
        cells[f"{job} (µs)"] = f"{1e6 * seconds:.0f}"
        cells[f"{job} (reads)"] = f"{seconds / read:.1f}"
    return cells


@needs_gpu
@pytest.mark.parametrize(
    ("rows", "length"),
    [*((rows, VOCABULARY) for rows in (1, 8, 64, 256, 1024)), (1, 151937), (1024, 151937)],
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=name_of)
def test_vocabulary(rig, race, publish, dtype, rows, length):
    cells = in_reads(rig, race, batches_of(rows, length, dtype, "cuda"))
    name = f"{SHORT_NAMES[name_of(dtype)]} {rows}x{length}"
    publish("sampling", {"Logits": name} | cells, rig.device)


@needs_gpu
@pytest.mark.parametrize("rows", [1, 256])
@pytest.mark.parametrize("kind", HARD_ROWS)
def test_hard_rows(rig, race, publish, kind, rows):
    batches = batches_of(rows, VOCABULARY, torch.bfloat16, "cuda", HARD_ROWS[kind])
    name = f"bf16 {rows}x{VOCABULARY}, {kind}"
    publish("sampling", {"Logits": name} | in_reads(rig, race, batches), rig.device)


@pytest.mark.parametrize("device", ["cpu"])
@pytest.mark.parametrize("job", ["Top 20", "Top 256", "Top-p 0.9"])
def test_on_the_cpu(rig, race, publish, job, device):
    batches, k = batches_of(8, 50257, torch.float32, device), JOBS[job].get("k")
    peer = (lambda x, _: x.log_softmax(-1).topk(k)) if k else (lambda x, _: np.sort(x.numpy()))
    timers = {"ours": timer_of(rig, batches, JOBS[job]), "peer": rig.timer(peer, batches)[0]}
    own, theirs = race(timers).values()
    cells = {"f32 8x50257": job, "Ours, ms": 1e3 * own}
    cells["Peer"] = "PyTorch's `log_softmax` and `topk`" if k else "NumPy's sort alone"
    publish("sampling on the CPU", cells | {"Its time / ours": theirs / own}, rig.device)


@each_device
@pytest.mark.parametrize(("k", "dtype", "tokens", "experts"), ROUTERS)
def test_routing(rig, race, publish, k, dtype, tokens, experts, device):
    def eager(x, _):
        weights, chosen = x.softmax(-1).topk(k)
        return weights / weights.sum(-1, keepdim=True), chosen

    def route(x, _):
        return ns.softmax_top_k(x, k, renormalize=True)

    batches = batches_of(tokens, experts, dtype, device, lambda x: x / 3)
    assert torch.equal(route(*batches[0])[1], by_sorting(*batches[0], k=k))
    own, theirs = race({f.__name__: rig.timer(f, batches)[0] for f in (route, eager)}).values()
    cells = {"Renormalised top": f"{k} of {SHORT_NAMES[name_of(dtype)]} {tokens}x{experts}"}
    cells |= {"µs": 1e6 * own, "Eager PyTorch / ours": theirs / own}
    publish("routing" + " on the CPU" * (device == "cpu"), cells, rig.device)
