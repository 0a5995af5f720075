"""Derivatives composed from the library's own operations, so that it can transform them further.

Every operation is a function of the logits `z`, and perhaps of other operands such as the sinks.
So each has a `Rule`, the linear map from their tangents to the result's and its transpose, and
`Logits` links `z` to the operands. A divergence has two sets of logits, and a rule for each.
Whatever these read of an exponential comes from our kernels, by a differentiable call.
"""

from collections.abc import Collection

from ..._support.dtypes import Array
from ..calls import Arrays, Backend, summed_axes
from ..saved import DIVERGENCES, FROM_RESULT, Saved
from . import losses
from .context import Context, Rule
from .softmax import LogSumExp, Softmax


def output_tangents(backend: Backend, saved: Saved, tangents: Arrays, dtype: object) -> list[Array]:
    """Return the tangent of each output that has one, in `dtype`, given those of some operands."""
    context = Context(backend, saved, dtype)
    tangents = {name: context.widened(tangent) for name, tangent in tangents.items()}

    def tangent_from(rule: Rule) -> Array:
        return rule.push({**tangents, "z": rule.logits.push(tangents)})

    return [
        backend.astype(sum(map(tangent_from, _rules(context, name))), dtype)
        for name in saved.call.upstream_names
    ]


def composed_gradients(
    backend: Backend, saved: Saved, upstreams: Arrays, wanted: Collection[str]
) -> Arrays:
    """Return the gradient in each `wanted` operand, given those in some of the outputs."""
    terms = []  # Each has some gradients, at the input's shape or that of its rows.
    for upstream_name, upstream in upstreams.items():
        context = Context(backend, saved, upstream.dtype)
        for rule in _rules(context, upstream_name):
            term = rule.pull(context.widened(upstream), wanted)
            terms.append(term | rule.logits.pull(term["z"], wanted))
    gradients = {}
    for name in wanted:
        shape, dtype = saved.types[name]
        first, *others = (term[name] for term in terms if name in term)
        broadcast = sum(others, first)
        summed = context.sum(broadcast, summed_axes(broadcast.shape, shape))
        gradients[name] = backend.astype(summed.reshape(shape), dtype)
    return gradients


def _rules(context: Context, upstream_name: str) -> list[Rule]:
    """Return the rules of the output whose gradient has this name."""
    call = context.saved.call
    if call.group:
        raise TypeError(
            "with a group there are only first gradients in the logits: "
            "none in temperature or target, and no create_graph"
        )
    if call.has("offsets"):
        raise TypeError(
            "the segment functions have only first gradients in x, in plain reverse mode: "
            "none in temperature, no create_graph, and no derivative from torch.func"
        )
    if call.name in FROM_RESULT:
        return [Softmax(context)]
    if call.name == "logsumexp":
        return [LogSumExp(context)]
    if call.name in DIVERGENCES:
        return [*losses.divergence(context)]
    if upstream_name == "entropy_upstream":
        return [losses.entropy(context)]
    return [losses.log_prob(context) if call.name == "log_prob" else losses.cross_entropy(context)]
