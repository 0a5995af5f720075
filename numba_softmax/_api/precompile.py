"""Planning calls without their arrays, and compiling for them ahead of time."""

import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from .._arrays.placeholder import Placeholder
from .._inspect.pieces import Piece
from .._inspect.plan import ExplainedPlan
from .._problem.layout import dense_spec
from .._problem.request import type_among
from .._support.dtypes import DTYPES, SIZES


def placeholder(
    shape: SupportsIndex | Iterable[SupportsIndex],
    dtype: DTypeLike = "float32",
    order: str = "C",
) -> Placeholder:
    """Return a stand-in for a contiguous array. It takes no memory, and only `explain` accepts it.

    Args:
        shape: The array's sizes.
        dtype: The type of its elements, by name or as NumPy's, PyTorch's or JAX's object.
        order: "C", or "F" for Fortran's.

    >>> ns.explain(ns.placeholder((2**20, 151936), "bfloat16"), gpu="H100").kernel
    'cluster'
    """
    sizes = _sizes(shape)
    name = type_among(DTYPES, dtype)
    if not (isinstance(order, str) and order in ("C", "F")):
        raise ValueError(f'order must be "C" or "F"; got {order!r}')
    if math.prod(max(size, 1) for size in sizes) * SIZES[name] >= 2**63:
        raise ValueError(f"shape is {sizes}, which is too large for any array")
    rising_strides = range(1, len(sizes) + 1)
    return Placeholder(dense_spec(sizes, name, like=rising_strides if order == "F" else ()))


def precompile(plans: ExplainedPlan | Iterable[ExplainedPlan]) -> int:
    """Compile all that these plans' calls need, on every core, into the disk cache.

    The calls then wait for no compiler, in this process or a later one. No GPU is needed: what is
    compiled for `explain(..., gpu="H100")` is what an H100 with the same packages loads.

    Args:
        plans: What `explain` has returned, for any functions and devices.

    Returns:
        How many pieces of code were compiled. Those that the cache holds already are skipped.

    >>> lengths = range(1, 8193)
    >>> plans = (ns.explain(ns.placeholder((32, n), "float16"), gpu="H100") for n in lengths)
    >>> ns.precompile(plans)  # doctest: +SKIP
    """
    from .._inspect.ahead import fill_cache

    if isinstance(plans, ExplainedPlan):
        plans = [plans]
    if not isinstance(plans, Iterable):
        raise TypeError(f"plans must be plans from explain; got {type(plans).__name__}")
    return fill_cache(_pieces_of(plans))


def _pieces_of(plans: Iterable[object]) -> Iterator[Piece]:
    for plan in plans:
        if not isinstance(plan, ExplainedPlan):
            raise TypeError(f"plans must hold plans from explain; it holds {type(plan).__name__}")
        yield from plan._pieces()


def _sizes(shape: Any) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    except TypeError:
        raise TypeError(f"shape must be an integer or a tuple of them; got {shape!r}") from None
    if any(size < 0 for size in sizes):
        raise ValueError(f"shape must have no negative size; got {sizes}")
    return sizes
