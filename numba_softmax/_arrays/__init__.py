"""Other libraries' arrays. A library is imported only once one of its arrays has been seen."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._arguments import request
from .._forms import check_type
from .._layout import Form
from .._types import DTYPES, SIZES, name_of
from .library import Library

Descriptions = tuple[Any, ...]  # Each NumPy array's shape, strides and dtype, or None for none.
_MODULES = {"torch": "torch", "cupy": "cupy", "jax": "jax", "jaxlib": "jax", "numba": "numba"}


def gpu_library(array: Any) -> Library | None:
    """Return the adapter for an array that is on a GPU, and None for anything else."""
    library = _library_of(array.__class__)
    return library if library and library.on_gpu(array) else None


def home(array: Any) -> str | None:
    """Return the `device` argument that computes where an array lives."""
    return None if gpu_library(array) else "cpu"


def as_numpy(name: str, array: Any, first: str) -> Any:
    """Return the argument `name` as a NumPy array. The argument `first` is on the host."""
    if np.ma.isMaskedArray(array) and array.mask.any():
        raise TypeError(f"{name} has masked elements, which have no meaning there; fill them in")
    if gpu_library(array):
        raise ValueError(f"{name} is on a GPU, but {first} is not")
    library = _library_of(array.__class__)
    try:
        return library.to_numpy(name, array) if library else np.asarray(array)
    except ValueError as error:
        raise ValueError(f"{name} cannot be made into an array: {error}") from None


def describe(arrays: Sequence[Any]) -> Descriptions:
    return tuple([None if a is None else (a.shape, a.strides, a.dtype) for a in arrays])


def as_writable_numpy(out: Any, first: str) -> Any:
    array = as_numpy("out", out, first)
    if not isinstance(out, np.ndarray) and not hasattr(out, "__dlpack__"):
        raise TypeError(f"out must be an array or a tensor; got {type(out).__name__}")
    if not array.flags.writeable:
        raise ValueError("out is read-only")
    return array


def type_of(name: str, array: Any, x: Any, shape: tuple[int, ...] | None = None) -> str:
    """Return the checked type of "x" or "out", which must be where `x` is and may need a shape."""
    if library := gpu_library(x) and gpu_library(array):
        named, stream = request("sum", None, None, None, None), library.stream(array)
        _, (_, found, _, _, dtype, _) = library.describe(named, name == "out", array, stream)
    elif gpu_library(x):
        raise ValueError(f"{name} is not on a GPU, but x is")
    else:
        host = (
            as_writable_numpy(array, "x") if name == "out" else as_numpy(name, unmasked(array), "x")
        )
        found, dtype = host.shape, host.dtype.name
    dtype = name_of(dtype)
    check_type(name, dtype)
    if shape not in (None, tuple(found)):
        raise ValueError(f"{name} has shape {tuple(found)}, but the result has shape {shape}")
    return dtype


def unmasked(array: Any) -> Any:
    return array.data if np.ma.isMaskedArray(array) else array


def unbroadcast(array: Any) -> Any:
    """Return the smallest view of a NumPy array that broadcasts back to it."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def outline(address: int, form: Form) -> Any:
    """Return a NumPy array at any address, a GPU's too, to be measured and never read."""
    interface = {"shape": form.shape, "strides": form.strides, "typestr": f"|V{SIZES[form.dtype]}"}
    memory = SimpleNamespace(
        __array_interface__={**interface, "data": (address, True), "version": 3}
    )
    return np.asarray(memory).view(DTYPES[form.dtype])


def like(array: Any, result: Any) -> Any:
    """Return the NumPy array `result` as an array of the host `array`'s library."""
    library = _library_of(array.__class__)
    return library.from_numpy(result, array) if library else result


def mark_written(out: Any) -> None:
    if library := _library_of(out.__class__):
        library.mark_written(out)


@cache
def _library_of(kind: Any) -> Library | None:
    if issubclass(kind, np.ndarray | np.generic):
        return None
    is_array = hasattr(kind, "__dlpack__") or hasattr(kind, "__cuda_array_interface__")
    packages = [base.__module__.partition(".")[0] for base in kind.__mro__ if is_array]
    module = next((_MODULES[package] for package in packages if package in _MODULES), "other")
    return import_module(f"{__name__}.{module}").LIBRARY
