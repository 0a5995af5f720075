"""Export a program that calls every function of `numba_softmax.torch`, and save what it gives.

The files here are from commit db5f04a, and must never be saved again. A later version that changes
what a program holds saves its own, in a new folder: `python tests/exported/save.py FOLDER`.
"""

import sys
from pathlib import Path

import torch

import numba_softmax.torch as nt


class Everything(torch.nn.Module):
    def forward(self, x, y, sinks, temperature, weight, where, targets, offsets, router_logits):
        classes = {"softcap": 5.0, "temperature": 0.7, "where": where}
        logits = classes | {"scale": 0.5, "bias": y, "causal": True, "sinks": sinks}
        loss = {"label_smoothing": 0.1, "z_loss": 0.01, "ignore_index": 3}
        return (
            nt.softmax(x, -1),
            nt.softmax(x, -1, **logits),
            nt.log_softmax(x, (0, 1), torch.float64, temperature=temperature),
            nt.log_softmax(x, -1, batch_invariant=True),
            *nt.logsumexp(x, -1, keepdim=True, b=y, return_sign=True),
            nt.cross_entropy(x, targets, y[0].detach().abs(), **loss, **classes),
            nt.cross_entropy(x, y.softmax(-1), reduction="none", label_smoothing=0.1),
            *nt.log_prob(x, targets, return_entropy=True, **classes),
            nt.entropy(x),
            nt.kl_divergence(x, y, temperature=2.0),
            nt.js_divergence(x, y, beta=0.3, where=where),
            *nt.softmax_top_k(x, 2, log=True),
            *nt.softmax_top_k(router_logits, 2, renormalize=True),
            nt.segment_softmax(x, offsets, temperature=2.0),
            nt.segment_log_softmax(x, offsets),
            nt.segment_logsumexp(x, offsets),
            nt.linear_cross_entropy(x, weight, targets, linear_bias=y[0], **loss),
            *nt.linear_log_prob(x, weight, targets, return_entropy=True),
        )


def results_and_gradients(module, inputs):
    results = module(*inputs)
    total = sum(each.sin().sum() for each in results if each.requires_grad)
    gradients = torch.autograd.grad(total, [each for each in inputs if each.requires_grad])
    return [each.detach() for each in (*results, *gradients)]


if __name__ == "__main__":
    torch.manual_seed(0)
    router_logits = torch.randn(3, 6)
    router_logits[1, 4] = torch.inf  # That row's softmax is NaN, though its first logits are fine.
    inputs = (
        *(torch.randn(shape, requires_grad=True) for shape in ((4, 6), (4, 6), (4, 1))),
        torch.tensor(1.5, requires_grad=True),
        torch.randn(6, 6, requires_grad=True),
        torch.arange(6) != 4,
        torch.tensor([0, 3, 5, 1]),
        torch.tensor([0, 1, 4]),
        router_logits.requires_grad_(),
    )
    program = torch.export.export(Everything(), inputs)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    folder = Path(sys.argv[1])
    folder.mkdir()
    torch.export.save(program, folder / "program.pt2")
    results = results_and_gradients(program.module(), inputs)
    torch.save((str(torch.__version__), inputs, results), folder / "results.pt")
