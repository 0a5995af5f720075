"""Fitting the networks of `numba_softmax/_plan/estimate.py` to the timings."""

import numpy as np
import torch

from numba_softmax._plan import estimate, plan_for

from .timings import layout_of

NETWORKS = 4  # Their errors differ, so their mean is better than any one.
HIDDEN_SIZES = (48, 24)
EPOCHS = 250
BATCHES = 16
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.1
# Only the quick plans must be ranked well. A plan's weight is `exp(-loss / QUICK) + FLOOR`, where
# its loss is the logarithm of its time over the best.
QUICK, FLOOR = 0.15, 0.1
NOISE = 0.02  # An error above this counts by its size, and not by its square.


def fit_networks(timings):
    """Return the facts' names and ranges, and the weights and biases of each layer."""
    torch.manual_seed(0)
    names, cases = _examples(timings)
    everything = torch.cat([facts for facts, _ in cases])
    mean, spread = everything.mean(0), everything.std(0)
    spread[spread == 0] = 1  # As for "cluster" on a GPU with none.

    def batch(some):
        facts, log_times = map(torch.cat, zip(*some, strict=True))
        numbers = torch.repeat_interleave(torch.tensor([len(each) for each, _ in some]))
        return (facts - mean) / spread, log_times, numbers

    layers = _trained([batch(cases[k::BATCHES]) for k in range(BATCHES)], len(names))
    weights, biases = layers[0]  # With these scaled, the planner need not scale the facts.
    layers[0] = weights / spread, biases - weights / spread @ mean
    return {
        "facts": names,
        "least": _rounded(everything.amin(0)),
        "most": _rounded(everything.amax(0)),
        "layers": [[*map(_rounded, layer)] for layer in layers],
    }


def _examples(timings):
    """Return the names of the facts, and each case's facts and logarithms of time over the best."""
    found = []
    for case, times in timings.fitted.items():
        layout = layout_of(case, timings.gpu)
        plans = (plan_for(layout, timings.gpu, tiling) for tiling in times)
        facts = [estimate.facts_of(plan, timings.gpu) for plan in plans]
        log_times = torch.tensor([*times.values()]).log()
        found.append((torch.tensor([[*f.values()] for f in facts]), log_times - log_times.min()))
    return [*facts[0]], found


def _trained(batches, fact_count):
    def random(*shape, inputs):
        return torch.empty(NETWORKS, *shape).uniform_(-1, 1).div(inputs**0.5).requires_grad_()

    sizes = zip((fact_count, *HIDDEN_SIZES), (*HIDDEN_SIZES, 1), strict=True)
    layers = [(random(m, n, inputs=n), random(m, inputs=n)) for n, m in sizes]
    parameters = [each for layer in layers for each in layer]
    optimizer = torch.optim.AdamW(parameters, weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, EPOCHS * BATCHES)
    for values, log_times, cases in batches * EPOCHS:
        for weights, biases in layers:  # As in `estimate.log_times`.
            sums = values @ weights.mT + biases[:, None]
            values = sums * (1 + sums / torch.sqrt(1 + sums * sums))
        optimizer.zero_grad()
        _loss(sums[..., 0] - log_times, log_times, cases).backward()
        optimizer.step()
        schedule.step()
    return [(weights.detach(), biases.detach()) for weights, biases in layers]


def _loss(errors, log_times, cases):
    """Only the differences within a case matter, so each case's mean error is taken away."""

    def sum_in_case(values):
        sums = torch.zeros(*values.shape[:-1], cases[-1] + 1)
        return sums.index_add(-1, cases, values).index_select(-1, cases)

    weights = torch.exp(-log_times / QUICK) + FLOOR
    weights = weights / sum_in_case(weights)
    means = sum_in_case(weights * errors)
    sizes = torch.nn.functional.smooth_l1_loss(errors, means, beta=NOISE, reduction="none")
    return (weights * sizes).sum() / weights.sum()


def _rounded(tensor):
    return np.round(tensor.double().numpy(), 3).tolist()
