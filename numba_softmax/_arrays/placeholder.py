"""An array that has a shape and a type but no memory, for planning a call."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from .._problem.layout import ArraySpec
from .._support.dtypes import DTYPES


@dataclass(frozen=True, repr=False)
class Placeholder:
    spec: ArraySpec

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self.spec.dtype]

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a placeholder has no values, so only explain takes one; pass an array")

    def __repr__(self) -> str:
        is_in_c_order = list(self.spec.strides) == sorted(self.spec.strides, reverse=True)
        order = "" if is_in_c_order else ", order='F'"
        return f"placeholder({self.shape}, {self.spec.dtype!r}{order})"
