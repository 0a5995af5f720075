"""Finding the arrays in what a timed function returns, however they are nested."""

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

from .._arrays.download import to_host
from .._support.dtypes import Array

_NUMBERS = {bool, int, float}


def arrays_in(result: Any) -> Iterator[Array]:
    """Yield the arrays in a result, at any depth. A list of plain numbers counts as one array."""
    if (parts := _parts_of(result)) is None:
        yield result
    else:
        for part in parts:
            yield from arrays_in(part)


def on_the_host(result: Any) -> list[NDArray[Any]]:
    """Return a result's arrays as NumPy's, in an order that is the same for any equal result."""
    if isinstance(result, list):
        with suppress(TypeError, ValueError):  # A list of equally long rows is one array.
            return [to_host(result, "its result")]
    if (parts := _parts_of(result)) is None:
        return [to_host(result, "its result")]
    return [array for part in parts for array in on_the_host(part)]


def _parts_of(result: Any) -> list[Any] | None:
    """Return what a container holds, or None if the result is no container."""
    if isinstance(result, list) and set(map(type, result)) <= _NUMBERS:
        return None
    if isinstance(result, tuple | list):
        return list(result)
    if isinstance(result, Mapping):
        return [result[key] for key in sorted(result, key=str)]
    if dataclasses.is_dataclass(result):
        return [getattr(result, field.name) for field in dataclasses.fields(result)]
    if (jax := sys.modules.get("jax")) and not jax.tree_util.all_leaves([result]):
        return jax.tree.leaves(result)  # A class that is registered as a pytree.
    return None
