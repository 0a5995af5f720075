"""The labels of pandas and xarray operands, which are read without importing either library.

Operands are matched by position, while those libraries match by label. So a call in which the two
ways differ is refused.
"""

import reprlib
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._options.table import matched_axes
from .._problem.request import Axis
from .._problem.shapes import reduced_axes
from .._support.dtypes import Array


class Labels(NamedTuple):
    """Those of one axis of an operand."""

    size: int
    dimension: Hashable | None  # xarray's name for the axis.
    values: Any  # A pandas index, or None.


def check_labels(
    operands: Mapping[str, Array], axis: Axis | list[int], of_groups: Labels | None = None
) -> None:
    """Raise a ValueError if the operands label an axis differently. The first is the input.

    `of_groups` has the labels of the index that was given to `groups_of`, which lies along `axis`.
    """
    labelled = {name: found for name, array in operands.items() if (found := labels_of(array))}
    if len(labelled) < (1 if of_groups else 2):
        return
    rank = max(np.ndim(next(iter(operands.values()))), np.ndim(operands.get("b", 0)))
    reduced = reduced_axes(tuple(axis) if isinstance(axis, list) else axis, rank)
    earlier: dict[int, list[tuple[str, Labels]]] = {}  # For each axis of the input.
    if of_groups and reduced:
        earlier[reduced[0]] = [("the index of groups_of", of_groups)]
    for name, of_operand in labelled.items():
        places = matched_axes(name, rank, reduced)
        for place, labels in zip(places[::-1], of_operand[::-1], strict=False):
            if name in ("temperature", "offsets") and place in reduced:
                continue  # Their values there are for segments, and not for elements.
            for other in earlier.setdefault(place, []):
                _check_pair(name, labels, *other)
            earlier[place].append((name, labels))


def labels_of(array: Array) -> list[Labels]:
    """Return those of each axis, or none for an array of any other library."""
    # The class is asked, since a DataFrame has an attribute for each of its columns.
    if hasattr(type(array), "dims"):
        indexes = getattr(array, "indexes", {})
        return [Labels(size, name, indexes.get(name)) for name, size in array.sizes.items()]
    if hasattr(type(array), "axes"):
        return [Labels(len(index), None, index) for index in array.axes]
    return []


def _check_pair(name: str, labels: Labels, other_name: str, other: Labels) -> None:
    if labels.size != other.size or labels.size == 1:  # One is broadcast, or will be refused.
        return
    if None not in (labels.dimension, other.dimension) and labels.dimension != other.dimension:
        difference = f"dimension {labels.dimension!r} where {other_name} has {other.dimension!r}"
    elif labels.values is None or other.values is None or labels.values.equals(other.values):
        return
    else:  # Indexes of different types are unequal, even if their labels are the same.
        pairs = enumerate(zip(labels.values.tolist(), other.values.tolist(), strict=True))
        first = next((i for i, (a, b) in pairs if repr(a) != repr(b)), None)
        if first is None:
            return
        own, others = (reprlib.repr(list(each.values[first:][:7])) for each in (labels, other))
        start = f", from position {first}" if first else ""
        difference = f"labels {own} where {other_name} has {others}{start}"
    raise ValueError(
        f"{name} has the {difference}. Operands are matched by position, so align them first, "
        f"or pass {name} as a NumPy array"
    )
