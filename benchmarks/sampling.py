"""Sampling and routing, beside the same by sorting. On a GPU it is device time, in a graph.

python -m benchmarks.sampling [--device cpu]
"""

import argparse
from functools import partial

import numpy as np
import torch

import numba_softmax as ns

from .vocabulary import CALLS_IN_A_GRAPH, milliseconds, use_device, without_the_host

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


def compare(name, batches, ours, eager):
    """Our indices are the sort's in float64, but for a draw that rounding tips now and then."""
    x, *others = batches[0]
    outputs, expected = ours(x, *others), eager(x.double(), *others)
    place = 0 if outputs[0].dtype == torch.int64 else 1
    assert (outputs[place] == expected[place]).float().mean() > 0.9, name
    steps = {"ours": without_the_host(ours, batches), "eager": without_the_host(eager, batches)}
    if x.is_cuda:
        torch.compiler.reset()  # Or it would soon stop compiling for new shapes.
        try:
            steps["compile"] = without_the_host(torch.compile(eager, dynamic=False), batches)
        except torch._inductor.exc.InductorError as error:
            print(f"torch.compile cannot do {name}: {str(error).splitlines()[0]}")
    else:
        widened = [(batch[0].float(),) for batch in batches]
        steps["NumPy's sort alone"] = without_the_host(np.sort, widened)
    times = milliseconds(steps, in_a_round=2 if x.numel() > 10**6 else 20)
    microseconds = 1e3 * times["ours"] / (CALLS_IN_A_GRAPH if x.is_cuda else 1)
    ratios = [f"{who} {time / times['ours']:.1f}" for who, time in times.items() if who != "ours"]
    print(f"| {name} | {microseconds:.0f} | {', '.join(ratios)} |")


def sampling(rows):
    """A row's time depends on its values and its draw, so the one-row case takes many in turn."""
    count = max(CALLS_IN_A_GRAPH // rows, 1)
    uniform = torch.rand(count, rows)
    peaked = 3 * torch.randn(count, rows, VOCABULARY)
    for name, x, filters in (
        ("every filter", peaked, EVERY_FILTER),
        ("top-p alone, peaked", peaked, {"top_p": 0.9}),
        ("top-p alone, flat", peaked / 30, {"top_p": 0.9}),
    ):
        # The copies are all aligned alike, and so share a kernel.
        batches = [(a.bfloat16(), b.clone()) for a, b in zip(x, uniform, strict=True)]
        ours = partial(ns.sample, return_log_prob=True, **filters)
        eager = partial(sample_by_sorting, **filters)
        compare(f"sample, bf16 {rows}x{VOCABULARY}, {name}", batches, ours, eager)


def routing(tokens, experts, k):
    x, ours = torch.randn(tokens, experts), partial(ns.softmax_top_k, k=k)
    compare(f"top {k} of f32 {tokens}x{experts}", [(x,)], ours, lambda x: x.softmax(-1).topk(k))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    device = parser.parse_args().device
    use_device(device)
    torch.manual_seed(0)
    print("| Work | Ours, µs | Their time / ours |\n|---|--:|---|")
    for rows in (1, 32) if device == "cpu" else (1, 32, 256):
        sampling(rows)
    for case in ((65536, 128, 8), (65536, 8, 2), (64, 256, 8)):
        routing(*case)
