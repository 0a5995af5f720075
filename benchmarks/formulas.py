"""Each case in PyTorch's own operations, and the options that a fused case is called with."""

import torch

F = torch.nn.functional


def options_of(case):
    """Return a case's options. Masks, biases and sinks are for (batch, heads, queries, keys)."""
    *rows, keys = case.shape
    dtype, on_gpu = getattr(torch, case.dtype), {"device": "cuda"}
    makers = {
        "scale": lambda: 128**-0.5,
        "softcap": lambda: 30.0,
        "causal": lambda: True,
        "where": lambda: torch.rand(rows[0], 1, 1, keys, **on_gpu) < 0.9,
        "bias": lambda: torch.randn(rows[1], 1, keys, dtype=dtype, **on_gpu),
        "sinks": lambda: torch.randn(rows[1], 1, 1, dtype=dtype, **on_gpu),
        "temperature": lambda: 0.5 + torch.rand(*rows, 1, **on_gpu),
        "targets": lambda: torch.randint(case.shape[case.axis], case.row_shape, **on_gpu),
    }
    names = case.options + ("targets",) * (case.operation == "cross_entropy")
    return {name: makers[name]() for name in names}


def in_torch(case, options):
    """Return a function of the case's inputs."""
    axis, dtype = case.axis, getattr(torch, case.dtype)
    if case.options:
        return lambda x: _fused_softmax(x, **options)
    return {
        "softmax": lambda x: torch.softmax(x, axis),
        "log_softmax": lambda x: torch.log_softmax(x, axis),
        "logsumexp": lambda x: torch.logsumexp(x, axis),
        "softmax_backward": lambda dy, y: torch.ops.aten._softmax_backward_data(dy, y, axis, dtype),
        "cross_entropy": lambda x: F.cross_entropy(x, options["targets"]),
    }[case.operation]


def _fused_softmax(
    x, scale=None, softcap=None, bias=None, where=None, causal=False, temperature=None, sinks=None
):
    if scale:
        x = x * scale
    if softcap:
        x = softcap * torch.tanh(x / softcap)
    if bias is not None:
        x = x + bias
    if temperature is not None:
        x = x / temperature
    if causal:
        place = torch.arange(x.shape[-1], device=x.device)
        seen = place <= place[-x.shape[-2] :, None]
        where = seen if where is None else where & seen
    if where is not None:
        x = x.masked_fill(~where, -torch.inf)
    if sinks is None:
        return torch.softmax(x, -1)
    return torch.softmax(torch.cat([x, sinks.expand(*x.shape[:-1], 1)], -1), -1)[..., :-1]
