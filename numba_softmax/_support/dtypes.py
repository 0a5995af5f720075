"""Element types. The package passes them around by NumPy's name, which every library shares."""

from collections.abc import Iterable
from typing import Any

import ml_dtypes
import numpy as np

Array = Any  # An array of any library. They have no common base class.

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in FLOATS + INTEGERS
}
SIZES = {name: dtype.itemsize for name, dtype in DTYPES.items()}


def name_of(dtype: object) -> str:
    """Return the name of a NumPy, CuPy, JAX or PyTorch array's `dtype`."""
    return str(dtype).removeprefix("torch.")


def result_type(types: Iterable[str]) -> str:
    """Return the type of a result, from those of the inputs, when the caller names none.

    Integers and booleans count as float64. Inputs of different types give their accumulator type.
    """
    floats = {name if name in FLOATS else "float64" for name in types}
    return floats.pop() if len(floats) == 1 else accumulator_type(floats)


def accumulator_type(types: Iterable[str]) -> str:
    """Return the type that arithmetic on these operands is done in."""
    at_most_32_bits = ("float16", "bfloat16", "float32")
    return "float32" if all(name in at_most_32_bits for name in types) else "float64"
