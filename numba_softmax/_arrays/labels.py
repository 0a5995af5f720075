"""The labels of pandas and xarray operands, which are read without importing either library.

This package matches the elements of two operands by position, while those libraries match them by
label. A call is refused if the two ways would pair different elements.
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
    """The labels along one axis of an operand."""

    size: int
    dimension: Hashable | None  # xarray's name for the axis.
    values: Any  # A pandas index, or None.


def check_labels(
    operands: Mapping[str, Array], axis: Axis | list[int], of_groups: Labels | None = None
) -> None:
    """Raise a ValueError if two operands label one axis differently. The input must come first.

    `of_groups` has the labels of the index that was given to `groups_of`, which lies along `axis`.
    """
    labelled = {name: found for name, array in operands.items() if (found := labels_of(array))}
    if len(labelled) < (1 if of_groups else 2):
        return
    # `logsumexp`'s `b` is the one option that may have more axes than the input.
    rank = max(np.ndim(next(iter(operands.values()))), np.ndim(operands.get("b", 0)))
    reduced = reduced_axes(tuple(axis) if isinstance(axis, list) else axis, rank)
    # For each axis of the input: the operands so far that label it, and their labels.
    earlier: dict[int, list[tuple[str, Labels]]] = {}
    if of_groups and reduced:
        earlier[reduced[0]] = [("the index of groups_of", of_groups)]
    for name, of_operand in labelled.items():
        # The input's axes that this operand's lie along, matched from the last as in broadcasting.
        places = matched_axes(name, rank, reduced)
        for place, labels in zip(places[::-1], of_operand[::-1], strict=False):
            if name in ("temperature", "offsets") and place in reduced:
                continue  # Along that axis, these have a value for each segment, not each element.
            for other in earlier.setdefault(place, []):
                _check_pair(name, labels, *other)
            earlier[place].append((name, labels))


def labels_of(array: Array) -> list[Labels]:
    """Return the labels of each axis, or an empty list if the array is of neither library."""
    # Ask the class and not the object, since a DataFrame with a column "dims" has that attribute.
    if hasattr(type(array), "dims"):  # xarray
        indexes = getattr(array, "indexes", {})
        return [Labels(size, name, indexes.get(name)) for name, size in array.sizes.items()]
    if hasattr(type(array), "axes"):  # pandas
        return [Labels(len(index), None, index) for index in array.axes]
    return []


def _check_pair(name: str, labels: Labels, other_name: str, other: Labels) -> None:
    if labels.size != other.size or labels.size == 1:  # Left to the checks of shapes.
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
