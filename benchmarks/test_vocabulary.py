"""Training on a vocabulary: each job's forward and backward pass, beside PyTorch's and Liger's.

Our gradient is checked against eager PyTorch's before it is timed, by the clock. Memory is the peak
beyond the inputs.
"""

import math
from functools import partial
from importlib.util import find_spec

import pytest

from numba_softmax.bench._timers import by_the_clock

from .machines import needs_gpu, peak_bytes

pytestmark = needs_gpu
torch = pytest.importorskip("torch")

from numba_softmax import torch as nt  # noqa: E402

F = torch.nn.functional
TOKENS, CLASSES, HIDDEN = 4096, 151936, 1536
# A round has this many steps or lasts this long, so that the first launch's delay does not count.
STEPS_IN_A_ROUND, ROUND_SECONDS = 10, 0.1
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


def logits():
    return 3 * torch.randn(TOKENS, CLASSES, dtype=torch.bfloat16, device="cuda")


def with_targets(counted=1):
    targets = torch.randint(CLASSES, (TOKENS,), device="cuda")
    return [logits()], [targets.where(torch.arange(TOKENS, device="cuda") % counted == 0, -100)]


def with_teacher():
    return [logits()], [logits()]


def output_layer():
    states = torch.randn(4 * TOKENS, HIDDEN, dtype=torch.bfloat16, device="cuda")
    weight = torch.randn(CLASSES, HIDDEN, dtype=torch.bfloat16, device="cuda") * HIDDEN**-0.5
    return [states, weight], [torch.randint(CLASSES, (4 * TOKENS,), device="cuda")]


def log_probs(x, indices):
    return -F.cross_entropy(x.float(), indices, reduction="sum")


# What makes each one's leaves and other arguments, our function, and the eager formula.
JOBS = {
    "log-probability and entropy": (with_targets, our_log_prob_and_entropy, log_prob_and_entropy),
    "log-probability, with 75% of rows ignored": (
        partial(with_targets, 4),
        lambda x, indices: nt.log_prob(x, indices).sum(),
        log_probs,
    ),
    "cross entropy with `z_loss`": (
        with_targets,
        partial(nt.cross_entropy, z_loss=Z_LOSS),
        with_z_loss,
    ),
    "KL, with the gradient to one side": (
        with_teacher,
        lambda x, y: nt.kl_divergence(y, x).sum(),
        kl,
    ),
    "JS, with the gradient to one side": (
        with_teacher,
        lambda x, y: nt.js_divergence(x, y).sum(),
        js,
    ),
    "output layer and loss, 16384 tokens of width 1536": (
        output_layer,
        nt.linear_cross_entropy,
        linear_loss,
    ),
}


def step_of(function, leaves, arguments):
    leaves = [leaf.detach().requires_grad_() for leaf in leaves]
    return lambda: torch.autograd.grad(function(*leaves, *arguments), leaves)


def timer_of(rig, step):
    clock = partial(by_the_clock, step, wait=rig.wait)
    return clock(calls=min(STEPS_IN_A_ROUND, math.ceil(ROUND_SECONDS / clock(calls=1)())))


@pytest.mark.parametrize("job", JOBS)
def test_both_passes(rig, race, publish, job):
    make, ours, eager = JOBS[job]
    leaves, arguments = make()
    functions = {"Ours": ours, "Eager PyTorch": eager, "`torch.compile`": torch.compile(eager)}
    steps = {who: step_of(function, leaves, arguments) for who, function in functions.items()}
    if liger := in_liger().get(eager):  # It may overwrite its input.
        steps["Liger"] = step_of(liger, [leaf.clone() for leaf in leaves], arguments)
    for gradient, expected in zip(steps["Ours"](), steps["Eager PyTorch"](), strict=True):
        assert (gradient - expected).float().norm() < 2**-6 * expected.float().norm()
    times = race({who: timer_of(rig, step) for who, step in steps.items()}, rounds=3)
    milliseconds = {who: f"{1e3 * seconds:.3g}" for who, seconds in times.items()}
    gibibytes = {who: f"{peak_bytes(step) / 2**30:.3g}" for who, step in steps.items()}
    publish("vocabulary, ms", {"Job": job} | milliseconds, rig.device)
    publish("vocabulary, GiB", {"Job": job} | gibibytes, rig.device)


@pytest.mark.parametrize("length", [50257, CLASSES])
@pytest.mark.parametrize("rows", [1, 16, 256, TOKENS])
def test_batch_invariance(rig, race, publish, rows, length):
    functions = {
        "invariant": partial(nt.log_softmax, dim=-1, batch_invariant=True),
        "default": partial(nt.log_softmax, dim=-1),
        "torch": partial(torch.log_softmax, dim=-1),
    }
    sets = [(3 * torch.randn(rows, length, dtype=torch.bfloat16, device="cuda"),)] * min(
        4096 // rows, 20
    )
    time, default, theirs = race({n: rig.timer(f, sets)[0] for n, f in functions.items()}).values()
    cells = {"Shape": f"{rows}x{length}", "Default's time / ours": default / time}
    publish("batch invariance", cells | {"PyTorch's / ours": theirs / time}, rig.device)
