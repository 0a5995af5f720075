"""Shapes that nobody tuned for, drawn from a seed."""

import math
import random

from numba_softmax._support.dtypes import FLOATS, SIZES

from .cases import Case

OPERATIONS = ["softmax"] * 4 + ["log_softmax", "logsumexp", "softmax_backward", "cross_entropy"]
COUNT = 150
MIN_BYTES = 2**20
MAX_BYTES = 400 * 2**20
MAX_LENGTH = 2**20
COLUMN_SHARE = 0.4
LARGE_BYTES = 32e6


def draw(
    seed,
    count=COUNT,
    *,
    kinds=None,
    min_bytes=MIN_BYTES,
    max_bytes=MAX_BYTES,
    max_length=MAX_LENGTH,
):
    """Return cases whose sizes, lengths and widths are log-uniform.

    Half of them have their lengths and widths rounded to a multiple of 8. Columns are the middle
    one of three axes. `kinds` are the pairs of an operation and a type to draw from.
    """
    rng = random.Random(seed)

    def log_uniform(low, high):
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    def one_case():
        operation, dtype = rng.choice(kinds) if kinds else map(rng.choice, (OPERATIONS, FLOATS))
        elements = log_uniform(min_bytes, max_bytes) / SIZES[dtype]
        multiple = rng.choice((1, 8))
        is_columns = rng.random() < COLUMN_SHARE

        def side(most):
            return max(int(log_uniform(2, max(most, 2))) // multiple, 1) * multiple

        length = side(min(max_length, elements / (2 * multiple if is_columns else 1)))
        inner = (side(elements / length),) if is_columns else ()
        outer = max(round(elements / math.prod((length, *inner))), 1)
        group = "columns" if is_columns else "rows"
        return Case(group, dtype, (outer, length, *inner), 1 if inner else -1, operation=operation)

    return [one_case() for _ in range(count)]
