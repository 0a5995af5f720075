"""Planning calls without their arrays, and compiling for them ahead of time."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any, Literal, SupportsIndex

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
    order: Literal["C", "F"] = "C",
) -> Placeholder:
    """Return a stand-in for an array, which has a shape and a type but takes no memory.

    It is for `explain`, where it stands for a new, contiguous array. Any other function refuses it
    with a TypeError.

    Parameters
    ----------
    shape : int or tuple of ints
        The array's shape.
    dtype : dtype, default "float32"
        The type of its elements: a name, or NumPy's, PyTorch's or JAX's object for it.
    order : {"C", "F"}, default "C"
        Its order in memory: row-major as in C, or column-major as in Fortran.

    Returns
    -------
    placeholder
        An object with the attributes `shape`, `ndim` and `dtype`.

    Examples
    --------
    A real array of this shape would take about 300 GB:

    >>> x = ns.placeholder((2**20, 151936), "bfloat16")
    >>> ns.explain(x, gpu="H100").kernel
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
    """Compile the code for some calls ahead of time, and store it in the disk cache.

    Those calls then do not wait for the compiler, in this process or in a later one. No GPU is
    needed: an H100 with the same packages loads what was compiled for `explain(..., gpu="H100")`.

    It compiles on every core, and shows its progress on stderr. The manual says how to ship the
    cache with a deployment, in :doc:`/docs/compiling`.

    Parameters
    ----------
    plans : plan or iterable of plans
        Results of `explain`, for any functions and devices. A plan covers every step of its call,
        such as the mean that follows a loss. It is for arrays with the same layout and alignment as
        those given to `explain`.

    Returns
    -------
    int
        How many pieces of code were compiled. Those that were already in the cache do not count.

    Raises
    ------
    OSError
        If the cache cannot be written. After this or any other interruption, the pieces that were
        finished stay in the cache.

    Examples
    --------
    Compile causal attention for every length up to 8192:

    >>> arrays = (ns.placeholder((32, length), "float16") for length in range(1, 8193))
    >>> plans = (ns.explain(x, gpu="H100", causal=True) for x in arrays)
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
