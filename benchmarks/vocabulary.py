"""Training on a vocabulary: each job's forward and backward pass, beside PyTorch's and Liger's.

python -m benchmarks.vocabulary [--device cpu] [--tokens 4096] [--classes 151936] [--hidden 1536]

Our gradient is checked against eager PyTorch's before it is timed. Memory is the peak beyond
the inputs, on a GPU. The "ceiling" reads the logits twice and writes them once.
"""

import argparse
import itertools
import statistics
from functools import partial
from importlib.util import find_spec

import torch
from torch.utils.benchmark import timer

from numba_softmax import torch as nt

F = torch.nn.functional
ROUNDS, STEPS_IN_A_ROUND = 5, 2
GPU_STEPS_IN_A_ROUND = 10  # So that the first launch's delay does not count.
CALLS_IN_A_GRAPH = 20
Z_LOSS = 1e-4


def log_prob_and_entropy(x, indices):
    log_p = x.float().log_softmax(-1)
    return log_p.gather(-1, indices[:, None]).sum() - 0.1 * (log_p.exp() * log_p).sum()


def our_log_prob_and_entropy(x, indices):
    log_p, entropy = nt.log_prob(x, indices, return_entropy=True)
    return log_p.sum() + 0.1 * entropy.sum()


def with_z_loss(x, target):
    x = x.float()
    return F.cross_entropy(x, target) + Z_LOSS * x.logsumexp(-1).square().mean()


def kl_of_logarithms(log_p, log_q):
    return (log_p.exp() * (log_p - log_q)).sum()


def kl(student, teacher):
    return kl_of_logarithms(teacher.float().log_softmax(-1), student.float().log_softmax(-1))


def js(student, teacher):
    logarithms = [each.float().log_softmax(-1) for each in (student, teacher)]
    log_mixture = ((logarithms[0].exp() + logarithms[1].exp()) / 2).log()
    return sum(kl_of_logarithms(each, log_mixture) for each in logarithms) / 2


def linear_loss(x, weight, target):
    return F.cross_entropy(F.linear(x, weight).float(), target)


def in_liger():
    """Return Liger's way through each job, if it is installed. Its divergences take logarithms."""
    if not find_spec("liger_kernel"):
        return {}
    from liger_kernel.transformers import functional as liger

    return {
        with_z_loss: partial(liger.liger_cross_entropy, lse_square_scale=Z_LOSS),
        kl: lambda x, y: liger.liger_kl_div(x.log_softmax(-1), y.softmax(-1), reduction="sum"),
        js: lambda x, y: liger.liger_jsd(x.log_softmax(-1), y.log_softmax(-1)),
        linear_loss: liger.liger_fused_linear_cross_entropy,
    }


def jobs(tokens, classes, hidden):
    """Yield each one's name, leaves, other arguments, eager formula and our functions."""
    x, teacher = 3 * torch.randn(2, tokens, classes, dtype=torch.bfloat16)
    target = torch.randint(classes, (tokens,))
    ours = {"ours": our_log_prob_and_entropy}
    yield "log-probability and entropy", [x], [target], log_prob_and_entropy, ours

    mostly_ignored = target.where(torch.arange(tokens) % 4 == 0, -100)
    ours = {
        "ours": lambda x, indices: nt.log_prob(x, indices).sum(),
        "ours, none ignored": lambda x, _: nt.log_prob(x, target).sum(),
    }
    eager = lambda x, indices: -F.cross_entropy(x.float(), indices, reduction="sum")  # noqa: E731
    yield "log-probability, 75% ignored", [x], [mostly_ignored], eager, ours

    ours = {"ours": partial(nt.cross_entropy, z_loss=Z_LOSS), "ours, no z loss": nt.cross_entropy}
    yield "cross entropy with z loss", [x], [target], with_z_loss, ours
    yield "KL", [x], [teacher], kl, {"ours": lambda x, y: nt.kl_divergence(y, x).sum()}
    yield "JS", [x], [teacher], js, {"ours": lambda x, y: nt.js_divergence(x, y).sum()}

    del x, teacher
    states = torch.randn(4 * tokens, hidden, dtype=torch.bfloat16)
    weight = torch.randn(classes, hidden, dtype=torch.bfloat16) * hidden**-0.5
    ours = {"ours": nt.linear_cross_entropy}
    yield (
        "linear and loss, 4 times the tokens",
        [states, weight],
        [target.repeat(4)],
        linear_loss,
        ours,
    )


def use_device(name):
    """A default device slows every call on the host, so the CPU goes without."""
    torch.set_default_device(None if name == "cpu" else name)


def step_of(function, leaves, arguments):
    leaves = [leaf.detach().requires_grad_() for leaf in leaves]
    return lambda: torch.autograd.grad(function(*leaves, *arguments), leaves)


def milliseconds(steps, in_a_round=STEPS_IN_A_ROUND):
    """Return each step's median time. They take turns, and `timer` waits for the GPU."""
    times = {name: [] for name in steps}
    for _ in range(ROUNDS):
        for name, step in steps.items():
            step()
            start = timer()
            for _ in range(in_a_round):
                step()
            times[name].append(1e3 * (timer() - start) / in_a_round)
    return {name: statistics.median(each) for name, each in times.items()}


def peak_gib(step):
    torch.cuda.reset_peak_memory_stats()
    step()
    return (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 2**30


def compare(name, leaves, arguments, eager, ours):
    on_gpu = leaves[0].is_cuda
    functions = ours | {"eager": eager} | ({"compile": torch.compile(eager)} if on_gpu else {})
    steps = {who: step_of(function, leaves, arguments) for who, function in functions.items()}
    if on_gpu and (liger := in_liger().get(eager)):  # It may overwrite its input.
        steps["Liger"] = step_of(liger, [leaf.clone() for leaf in leaves], arguments)
    for gradient, expected in zip(steps["ours"](), steps["eager"](), strict=True):
        assert (gradient - expected).float().norm() < 2**-6 * expected.float().norm(), name
    if len(leaves) == 1:
        steps["ceiling"] = partial(torch.add, leaves[0], leaves[0].flip(0))
    times = milliseconds(steps, GPU_STEPS_IN_A_ROUND if on_gpu else STEPS_IN_A_ROUND)
    for who, time in times.items():
        memory = f"{peak_gib(steps[who]):.2f}" if on_gpu else ""
        print(f"| {name} | {who} | {time:.2f} | {time / times['ours']:.2f} | {memory} |")
    for who in ours if on_gpu and len(leaves) == 1 else ():
        (time,) = milliseconds({who: in_a_graph(steps[who])}).values()
        print(f"| {name} | {who}, in a graph | {time / CALLS_IN_A_GRAPH:.2f} | | |")


def in_a_graph(step):
    """Return the replay of a graph of many calls."""
    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(CALLS_IN_A_GRAPH):
            step()
    return graph.replay


def without_the_host(function, batches):
    """Return a step that takes each batch of arguments in turn.

    On a GPU it is such a replay, since a few rows take microseconds.
    """
    turns = itertools.cycle(batches)

    def step():
        return function(*next(turns))

    return in_a_graph(step) if batches[0][0].is_cuda else step


def batch_invariance(tokens, classes):
    print("\n| Rows | Length | Default's time / batch-invariant | PyTorch's / batch-invariant |")
    print("|--:|--:|--:|--:|")
    functions = {
        "invariant": partial(nt.log_softmax, dim=-1, batch_invariant=True),
        "default": partial(nt.log_softmax, dim=-1),
        "torch": partial(torch.log_softmax, dim=-1),
    }
    for length in (50257, classes):
        for rows in sorted({1, min(16, tokens), min(256, tokens), tokens}):
            x = 3 * torch.randn(rows, length, dtype=torch.bfloat16)
            times = milliseconds(
                {name: without_the_host(each, [(x,)]) for name, each in functions.items()}
            )
            time, default, theirs = times.values()
            print(f"| {rows} | {length} | {default / time:.2f} | {theirs / time:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    for option, default in {"tokens": 4096, "classes": 151936, "hidden": 1536}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    sizes = parser.parse_args()
    torch.manual_seed(0)
    use_device(sizes.device)
    print("| Job | By | ms | Over ours | GiB |\n|---|---|--:|--:|--:|")
    for job in jobs(sizes.tokens, sizes.classes, sizes.hidden):
        compare(*job)
    batch_invariance(sizes.tokens, sizes.classes)
