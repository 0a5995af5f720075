"""The rows whose slopes are NaN, in a function that has one result for a row.

Padding often holds NaN or only -inf. If nothing depends on such a row, its derivatives must be 0 at
every order, and must not spoil those of a shared operand such as the temperature. So a rule works
out finite slopes from stand-in values for these rows, and puts the NaN back only where it counts:
for an upstream gradient, or a tangent, that is not 0.

`Logits.is_nan` marks them. It has one boolean for each row or segment, with the reduced axes kept.
"""

from collections.abc import Iterable
from math import nan

from ..._support.dtypes import Array
from ..calls import run
from .logits import Logits


def upstream_with_nan(logits: Logits, upstream: Array) -> Array:
    """Return the upstream gradient, made NaN in each marked row where it is not 0."""
    context = logits.context
    xp = context.xp
    is_spoiled = logits.is_nan & (upstream != 0)
    spoiled = _of_real_input(logits) * context.widened(xp.where(is_spoiled, nan, 0.0))
    return xp.where(logits.is_nan, xp.where(is_spoiled, spoiled, 0), upstream)


def tangent_with_nan(logits: Logits, change: Array, tangents: Iterable[Array]) -> Array:
    """Return the tangent of each row's result, `change`, made NaN in each marked row that moves.

    A row moves if any of `tangents`, which are those of the operands, is not 0 in it.
    """
    context = logits.context
    xp = context.xp
    distance = context.total(sum(abs(context.backend.constant(each)) for each in tangents))
    # The logsumexp of a single NaN is NaN, and so are its derivatives. But unlike a product with
    # NaN, it turns an upstream gradient of 0 into 0, as a gradient of this tangent requires.
    singles = (_of_real_input(logits) + nan)[..., None]
    spoiled = run(context.backend, "logsumexp", (singles,), -1, {}, dtype=context.acc_dtype)[0]
    return xp.where(logits.is_nan, xp.where(distance == 0, 0, spoiled), change)


def _of_real_input(logits: Logits) -> Array:
    """Return a number for each row that depends on its input, and not on the stand-ins.

    A NaN that is made from it has NaN for its derivatives in the input, where a constant has 0.
    """
    context = logits.context
    return context.total(context.xp.where(logits.visible, context.option(logits.side), 0))
