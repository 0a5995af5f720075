"""Derivatives composed from the library's own operations, so that it can transform them further.

Every operation is a function of the logits `z`, and perhaps of other operands such as the sinks.
Its derivative is a linear map, which a `Rule` gives in both directions. `push` takes the operands'
tangents to the result's tangent, and `pull` takes an upstream gradient to the operands' gradients.
`Logits` does the same for the step before, from the call's operands to `z`. A divergence has two
sets of logits, and a rule for each. Where a rule needs a softmax or a logsumexp, it calls our
kernels, and that call can be differentiated in turn.

The library differentiates these rules by multiplying, so a NaN anywhere in them would spread even
where nothing depends on it. `nan_rows.py` says how a row whose result is NaN is kept out of them.
"""

from collections.abc import Callable, Collection, Sequence

from ..._support.dtypes import Array
from ..calls import Arrays, Backend, DType
from ..saved import Saved
from .context import Context
from .logits import Rule

RuleMaker = Callable[[Context], Sequence[Rule]]


def composed_tangents(
    backend: Backend, saved: Saved, makers: Sequence[RuleMaker], tangents: Arrays, dtype: DType
) -> list[Array]:
    """Return the tangent of each maker's output, in `dtype`, given those of some operands."""
    context = Context(backend, saved, dtype)
    tangents = {name: context.by_element(name, tangent) for name, tangent in tangents.items()}

    def tangent_from(rule: Rule) -> Array:
        return rule.push({**tangents, "z": rule.logits.push(tangents)})

    return [backend.astype(sum(map(tangent_from, make(context))), dtype) for make in makers]


def composed_gradients(
    backend: Backend,
    saved: Saved,
    upstreams: Sequence[tuple[RuleMaker, Array]],
    wanted: Collection[str],
) -> Arrays:
    """Return the gradient in each `wanted` operand, given some outputs' rules and gradients."""
    terms = []  # Each has some gradients, at the input's shape or that of its rows.
    for make, upstream in upstreams:
        context = Context(backend, saved, upstream.dtype)
        for rule in make(context):
            term = rule.pull(context.widened(upstream), wanted)
            terms.append(term | rule.logits.pull(term["z"], wanted))
    gradients = {}
    for name in wanted:
        first, *others = (term[name] for term in terms if name in term)
        gradients[name] = context.as_operand(name, sum(others, first))
    return gradients
