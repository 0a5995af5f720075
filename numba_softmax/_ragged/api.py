"""Softmax within groups of different sizes."""

import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._api.caller import ArrayCaller, quick
from .._arrays.adapters import as_numpy, gpu_library
from .._arrays.download import to_host
from .._arrays.labels import labels_of
from .._options.ranges import index as integer
from .._options.table import COUNTS
from .._problem.functions import Groups, LabelledGroups
from .._problem.request import KernelArgument
from .._support.dtypes import Array, name_of
from . import steps


@quick
def segment_softmax(
    x: Array,
    offsets: Array | Groups,
    axis: int = 0,
    *,
    temperature: Array | float | None = None,
    where: Array | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> Array:
    """Return the softmax of each group, `x[offsets[g]:offsets[g + 1]]` along `axis`.

    Args:
        x: Logits. Every index of its other axes has the same groups.
        offsets: Integers along one axis, as a CSR matrix's `indptr`. They start at 0, never fall,
            and end at the length of `axis`. Or the result of `groups_of`, for elements in any
            order. Wrong offsets are a ValueError on the host. On a GPU a check would have to wait,
            so an element before the first offset or past the last gets NaN. Offsets that fall
            are not noticed there, but nothing is accessed out of bounds.
        axis: One axis.
        temperature: As in `softmax`. Along `axis`, an array has one value, or one for each group.
        where: As in `softmax`. A group that it hides entirely gives zeros.

    Other arguments are `softmax`'s, but there is only one kernel, so `kernel` cannot be a name.

    >>> ns.segment_softmax([0.0, 0.0, 7.0], offsets=[0, 2, 3]).tolist()
    [0.5, 0.5, 1.0]
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    return steps.in_segments(
        on, "softmax", on.logit_options(where=where, temperature=temperature), offsets
    )


@quick
def segment_log_softmax(
    x: Array,
    offsets: Array | Groups,
    axis: int = 0,
    *,
    temperature: Array | float | None = None,
    where: Array | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> Array:
    """Return the log-softmax of each group. Arguments are `segment_softmax`'s.

    >>> ns.segment_log_softmax([0.0, 0.0], offsets=[0, 2]).round(3).tolist()
    [-0.693, -0.693]
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    return steps.in_segments(
        on, "log_softmax", on.logit_options(where=where, temperature=temperature), offsets
    )


@quick
def segment_logsumexp(
    x: Array,
    offsets: Array | Groups,
    axis: int = 0,
    *,
    temperature: Array | float | None = None,
    where: Array | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> Array:
    """Return the logsumexp of each group, along `axis`. That of an empty one is -inf.

    Arguments are `segment_softmax`'s.

    >>> ns.segment_logsumexp([7.0], offsets=[0, 0, 1]).tolist()
    [-inf, 7.0]
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    return steps.in_segments(
        on, "logsumexp", on.logit_options(where=where, temperature=temperature), offsets
    )


# ---- Ragged groups from each element's id, in any order.


def groups_of(index: Array, count: int | None = None) -> Groups:
    """Return the groups that `index` names, for the `segment_` functions to take as `offsets`.

    It sorts once, with the sort of `index`'s own library, so that many calls can reuse the result.
    Those calls read and write `x`'s elements where they are.

    Args:
        index: Each element's group, as PyG's `index` or pandas' codes, on the device that `x` will
            be on. An id that is negative, or not below `count`, is a ValueError. On a GPU with
            `count` given, a check would have to wait. There that element's result is NaN instead,
            and so are all the results of `segment_logsumexp`.
        count: The number of groups. By default the largest id plus one, which waits for a GPU.
            Under `torch.compile` or `jax.jit`, give it.

    >>> ns.segment_softmax([0, 5, 0], ns.groups_of([2, 0, 2])).tolist()
    [0.5, 1.0, 0.5]
    """
    if count is not None and (count := int(integer("count", count))) < 0:
        raise ValueError(f"count must not be negative; got {count}")
    if (torch := sys.modules.get("torch")) and isinstance(index, torch.Tensor):
        is_readable = index.is_cpu and not torch.compiler.is_compiling()
        return _sorted(torch, index, count, is_readable, device=index.device)
    if (jax := sys.modules.get("jax")) and isinstance(index, jax.Array):
        is_readable = not isinstance(index, jax.core.Tracer) and not gpu_library(index)
        return _sorted(jax.numpy, index, count, is_readable)
    if (cupy := sys.modules.get("cupy")) and isinstance(index, cupy.ndarray):
        with index.device:
            return _sorted(cupy, index, count, is_readable=False)
    if gpu_library(index):  # Numba has no sort on the GPU.
        from numba.cuda import to_device

        return Groups(*map(to_device, _sorted(np, to_host(index, "index"), count, True)))
    offsets, order = _sorted(np, ids := as_numpy("index", index, "index"), count, True)
    groups = Groups(offsets, order if (ids[1:] < ids[:-1]).any() else None)
    if labels := labels_of(index):
        groups = LabelledGroups(*groups)
        groups.labels = labels[0]
    return groups


def _sorted(xp: Any, index: Array, count: int | None, is_readable: bool, **on: Any) -> Groups:
    """`is_readable` says that the ids can be checked without waiting. `on` places a new array."""
    if index.ndim != 1:
        raise ValueError(f"index must have one axis; its shape is {tuple(index.shape)}")
    dtype = index.dtype.name if xp is np else name_of(index.dtype)
    if dtype not in COUNTS.dtypes and len(index):
        raise TypeError(f"index must hold integers; it holds {dtype}")
    if (is_readable or count is None) and len(index):  # Finding the count waits anyway.
        if (lowest := int(index.min())) < 0:
            raise ValueError(f"index holds {lowest}; drop the elements that have no group")
        if count is not None and (highest := int(index.max())) >= count:
            raise ValueError(f"index holds {highest}, which is not one of the {count} groups")
    if count is None:
        count = int(index.max()) + 1 if len(index) else 0

    # CuPy's sort is always stable, and has no such argument.
    order = xp.argsort(index) if xp.__name__ == "cupy" else xp.argsort(index, stable=True)
    every_id = xp.arange(count + 1, **on)
    return Groups(xp.searchsorted(xp.asarray(index[order], dtype=every_id.dtype), every_id), order)
