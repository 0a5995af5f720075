"""Sampling and routing, beside the same by sorting."""

from functools import partial

import pytest

import numba_softmax as ns

from .machines import each_device

torch = pytest.importorskip("torch")

VOCABULARY = 151936
EVERY_FILTER = {"temperature": 0.8, "top_k": 50, "top_p": 0.9, "min_p": 0.01}


def sample_by_sorting(x, uniform, temperature=1.0, top_k=VOCABULARY, top_p=1.0, min_p=0.0):
    z = (x if x.dtype == torch.float64 else x.float()) / temperature
    falling = z.sort(descending=True).values
    falling = falling.masked_fill(falling < falling[:, top_k - 1, None], -torch.inf)
    p = falling.softmax(-1)
    is_kept = (p.cumsum(-1) - p < top_p) & (p >= min_p * p[:, :1]) & (p > 0)
    threshold = falling.masked_fill(~is_kept, torch.inf).amin(-1, keepdim=True)
    log_p = z.masked_fill(z < threshold, -torch.inf).log_softmax(-1)
    running = log_p.exp().cumsum(-1)
    tokens = torch.searchsorted(running, uniform[:, None] * running[:, -1:], right=True)[:, 0]
    return tokens, log_p.gather(1, tokens[:, None])[:, 0]


def beside_eager(rig, batches, ours, eager):
    """Our indices are the sort's in float64, but for a draw that rounding tips now and then."""
    x, *others = batches[0]
    outputs, expected = ours(x, *others), eager(x.double(), *others)
    place = 0 if outputs[0].dtype == torch.int64 else 1
    assert (outputs[place] == expected[place]).float().mean() > 0.9
    return rig.timer(ours, batches)[0], rig.timer(eager, batches)[0]


@each_device
@pytest.mark.parametrize("rows", [1, 32, 256])
def test_sampling(rig, race, publish, rows, device):
    """A row's time depends on its values and its draw, so the one-row case takes many in turn."""
    count = max(20 // rows, 1)
    uniform = torch.rand(count, rows, device=device)
    peaked = 3 * torch.randn(count, rows, VOCABULARY, device=device)
    jobs = {
        "Every filter": (peaked, EVERY_FILTER),
        "Top-p alone, peaked": (peaked, {"top_p": 0.9}),
        "Top-p alone, flat": (peaked / 30, {"top_p": 0.9}),
    }
    timers = {}
    for name, (x, filters) in jobs.items():
        batches = [(a.bfloat16(), b.clone()) for a, b in zip(x, uniform, strict=True)]
        ours = partial(ns.sample, return_log_prob=True, **filters)
        both = beside_eager(rig, batches, ours, partial(sample_by_sorting, **filters))
        timers[name], timers[f"{name}, by sorting"] = both
    times = race(timers)
    cells = {n: f"{1e6 * times[n]:.0f}, {times[f'{n}, by sorting'] / times[n]:.1f}" for n in jobs}
    publish("sampling" + " on the CPU" * (device == "cpu"), {"Rows": rows} | cells, rig.device)


@each_device
@pytest.mark.parametrize(("tokens", "experts", "k"), [(65536, 128, 8), (65536, 8, 2), (64, 256, 8)])
def test_routing(rig, race, publish, tokens, experts, k, device):
    batches = [(torch.randn(tokens, experts, device=device),)] * 20
    timers = beside_eager(
        rig, batches, partial(ns.softmax_top_k, k=k), lambda x: x.softmax(-1).topk(k)
    )
    ours, eager = race(dict(zip(("ours", "eager"), timers, strict=True))).values()
    cells = {"`softmax_top_k` of float32": f"top {k} of {tokens}x{experts}", "µs": 1e6 * ours}
    cells["Eager softmax and `topk` / ours"] = eager / ours
    publish("routing" + " on the CPU" * (device == "cpu"), cells, rig.device)
