"""Export a program that calls every function of `numba_softmax.torch`, and save what it gives.

The files here must never be saved again: `version_1` is from commit db5f04a, and `version_2` from
c7013b6. A later version that changes what a program holds saves its own, in a new folder:
`python tests/exported/save.py FOLDER`.
"""

import sys
from pathlib import Path

import torch
from torch.fx.experimental.proxy_tensor import make_fx

import numba_softmax as ns
import numba_softmax.torch as nt
from numba_softmax._problem.functions import Groups


class Everything(torch.nn.Module):
    def forward(
        self, x, y, sinks, temperature, weight, where, targets, offsets, router_logits, order
    ):
        uniform = x[:, 0].detach().sigmoid()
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
            nt.linear_kl_divergence(y.detach(), weight.detach().T, x, weight, y_bias=y[0]),
            nt.linear_js_divergence(y, weight.T, x, weight, beta=0.3, softcap=5.0),
            nt.segment_softmax(x, Groups(offsets, order), where=where),
            nt.causal_lm_loss(x, targets, num_items_in_batch=5),
            *nt.sample(x, uniform, temperature=0.7, top_k=4, top_p=0.9, return_log_prob=True),
        )


def training_step(x, y, weight, targets):
    """Traced, it holds the operators of the backward pass, with early gradients and without."""
    loss = nt.linear_cross_entropy(x, weight, targets, ignore_index=3)
    loss = loss + nt.linear_log_prob(x, weight, targets).sin().sum()
    loss = loss + nt.linear_kl_divergence(y.detach(), weight.detach().T, x, weight).mean()
    loss = loss + nt.cross_entropy(x, targets) + nt.softmax(y, -1).sin().sum()
    return loss, *torch.autograd.grad(3 * loss, (x, y, weight))


def save_program(module, inputs, path):
    program = torch.export.export(module, inputs)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, path)
    return program.module()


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
        ns.groups_of(torch.tensor([1, 1, 0, 1])).order,  # Its offsets are those above.
    )
    folder = Path(sys.argv[1])
    folder.mkdir()
    module = save_program(Everything(), inputs, folder / "program.pt2")
    results = results_and_gradients(module, inputs)
    torch.save((str(torch.__version__), inputs, results), folder / "results.pt")

    inputs = tuple(inputs[place] for place in (0, 1, 4, 6))
    step = make_fx(training_step)(*inputs)
    inputs = tuple(each.detach() for each in inputs)
    results = save_program(step, inputs, folder / "step.pt2")(*inputs)
    torch.save((str(torch.__version__), inputs, results), folder / "step_results.pt")
