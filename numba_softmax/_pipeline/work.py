"""A call on host arrays, in a form that can be cut into chunks."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _forms
from .._arguments import Request
from .._forms import Operands, form_of
from .._layout import Layout, layout_of
from .._operations import OPERATIONS, Fusion

Array = np.ndarray[Any, Any]
Index = tuple[slice, ...]


class Work(NamedTuple):
    operation: str
    fusion: Fusion
    arrays: tuple[Array, ...]  # A layout's operands. Each has the first one's rank.
    axes: tuple[int, ...]
    scalars: Sequence[float]
    constants: tuple[int, ...] = ()  # With `causal`, the keys that the first query sees.

    @classmethod
    def of(
        cls, request: Request, forms: Operands, arrays: Sequence[Array], scalars: Sequence[float]
    ) -> "Work":
        lined_up, axes = _forms.line_up(request, forms)
        views = tuple(
            array.reshape(shape)
            if array.size == math.prod(shape)
            else np.broadcast_to(array, shape)
            for array, (shape, *_) in zip(arrays, lined_up, strict=True)
        )
        constants = _forms.layout(request, forms).constants
        return cls(request.operation, request.fusion, views, axes, scalars, constants)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arrays[0].shape

    @property
    def inputs(self) -> int:
        return len(OPERATIONS[self.operation].inputs)

    def chunk(self, index: Index) -> "Work":
        views = tuple([cut(array, index) for array in self.arrays])
        constants = tuple(seen + index[-2].start - index[-1].start for seen in self.constants)
        return self._replace(arrays=views, constants=constants)

    def layout(self) -> Layout:
        forms = [form_of(array) for array in self.arrays]
        layout = layout_of(self.operation, forms, self.axes, self.fusion)
        return layout._replace(constants=self.constants)


def cut(array: Any, index: Index) -> Array:
    """Index an array, but leave the axes that it is to be broadcast along."""
    each = zip(index, array.shape, strict=True)
    return array[(*(part if size > 1 else slice(None) for part, size in each), ...)]
