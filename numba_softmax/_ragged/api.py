"""The public functions that work within groups of different sizes."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._api.caller import ArrayCaller, quick
from .._api.types import Device, Kernel
from .._arrays.adapters import as_numpy, gpu_library
from .._arrays.download import to_host
from .._arrays.labels import labels_of
from .._options.ranges import index as integer
from .._options.table import COUNTS
from .._problem.functions import Groups, LabelledGroups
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
    kernel: Kernel | None = None,
    device: Device | None = None,
    stream: object = None,
) -> Array:
    """Return the softmax within each group of elements, for groups of different sizes.

    Group `g` is the slice `offsets[g]:offsets[g + 1]` along `axis`. If the elements of a group are
    not next to each other, pass `groups_of(index)` as `offsets`.

    Parameters
    ----------
    x : array_like
        The logits, in any array that `softmax` takes. If it has other axes, the same groups apply
        at every index of those.
    offsets : array_like of int, or the result of `groups_of`
        Where each group starts, followed by the length of `axis`. It starts at 0 and never
        decreases, like the `indptr` of a CSR matrix or PyTorch Geometric's `ptr`.
    axis : int, default 0
        The axis that is divided into groups.
    temperature : float or array_like, optional
        Divides the logits. Along `axis`, an array has either one value, or one for each group.
    where : array_like of bool, optional
        As in `softmax`. A group that is all hidden gives zeros.

    Returns
    -------
    array
        The probabilities, in the shape of `x`.

    Other Parameters
    ----------------
    kernel : plan, optional
        A plan from `explain`. It cannot be a name, because groups have a kernel of their own.
    dtype, out, device, stream
        As in `softmax`.

    Notes
    -----
    Offsets that break the rules raise a ValueError. If they are on a GPU, they are not checked,
    because that would have to wait for the GPU. There, an element before the first offset or past
    the last one gives NaN. Offsets that decrease somewhere in between go unnoticed, but they cause
    no access out of bounds and no hang.

    Host arrays of more than 16 MiB in all are computed on the CPU, even with `device="cuda"`.

    Examples
    --------
    A group of two elements, and a group of three:

    >>> ns.segment_softmax([0.0, 0.0, 1.0, 2.0, 3.0], offsets=[0, 2, 5]).round(3)
    array([0.5  , 0.5  , 0.09 , 0.245, 0.665])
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
    kernel: Kernel | None = None,
    device: Device | None = None,
    stream: object = None,
) -> Array:
    """Return the log-softmax within each group of elements, for groups of different sizes.

    Parameters
    ----------
    x, offsets, axis, temperature, where
        As in `segment_softmax`.

    Returns
    -------
    array
        The log-probabilities, in the shape of `x`.

    Other Parameters
    ----------------
    dtype, out, kernel, device, stream
        As in `segment_softmax`.

    Examples
    --------
    >>> ns.segment_log_softmax([0.0, 0.0, 1.0, 2.0, 3.0], offsets=[0, 2, 5]).round(3)
    array([-0.693, -0.693, -2.408, -1.408, -0.408])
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
    kernel: Kernel | None = None,
    device: Device | None = None,
    stream: object = None,
) -> Array:
    """Return the logsumexp of each group of elements, for groups of different sizes.

    Parameters
    ----------
    x, offsets, axis, temperature, where
        As in `segment_softmax`.

    Returns
    -------
    array
        One number for each group, along `axis`. The other axes are those of `x`. An empty group
        gives `-inf`.

    Other Parameters
    ----------------
    dtype : dtype, optional
        The result's type. The default is as in `softmax`, but float16 and bfloat16 give float32.
    out, kernel, device, stream
        As in `segment_softmax`.

    Notes
    -----
    If `offsets` is on a GPU, and does not start at 0 or end at the length of `axis`, every result
    is NaN.

    Examples
    --------
    The second of these three groups is empty:

    >>> ns.segment_logsumexp([0.0, 0.0, 7.0], offsets=[0, 2, 2, 3]).round(3)
    array([0.693,  -inf, 7.   ])
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    return steps.in_segments(
        on, "logsumexp", on.logit_options(where=where, temperature=temperature), offsets
    )


def groups_of(index: Array, count: int | None = None) -> Groups:
    """Describe groups by each element's group number, for elements that are in any order.

    Pass the result to `segment_softmax`, `segment_log_softmax` or `segment_logsumexp` as `offsets`.
    `index` is sorted once, here, so reuse the result for as many calls as you can. Those calls
    leave the elements of `x` in their own order, and give the same bits every time.

    Parameters
    ----------
    index : array_like of int
        The group of each element, counted from 0, like pandas' codes or PyTorch Geometric's
        `index`. It has one axis, and is on the same device as the `x` that it will be used with.
    count : int, optional
        The number of groups. The default is the largest number in `index` plus one. Finding that
        waits for the GPU if `index` is on one. Under `torch.compile` or `jax.jit`, give `count`.

    Returns
    -------
    groups
        An object to pass as `offsets`.

    Notes
    -----
    A group number that is negative, or not below `count`, raises a ValueError. The exception is an
    `index` on a GPU with `count` given, where a check would have to wait for the GPU. There, that
    element's result is NaN instead, and so is every result of `segment_logsumexp`.

    Examples
    --------
    The first and the last element are in group 2:

    >>> groups = ns.groups_of([2, 0, 2])
    >>> ns.segment_softmax([0.0, 5.0, 0.0], groups)
    array([0.5, 1. , 0.5])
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
    """Sort `index` with its own library, whose NumPy-like module is `xp`, and return its groups.

    `is_readable` says that the values of `index` can be checked without waiting for a GPU. `on`
    holds the keywords that put a new array on the same device as `index`.
    """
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
