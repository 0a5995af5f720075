"""Other libraries' arrays. A library is imported only once one of its arrays has been seen."""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from .library import Library

_MODULES = {"torch": "torch", "cupy": "cupy", "jax": "jax", "jaxlib": "jax", "numba": "numba"}


def gpu_library(array: Any) -> Library | None:
    """Return the adapter for an array that is on a GPU, and None for anything else."""
    library = _library_of(array.__class__)
    return library if library and library.on_gpu(array) else None


def as_numpy(name: str, array: Any, first: str) -> Any:
    """Return the argument `name` as a NumPy array. The argument `first` is on the host."""
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(
            f"{name} is a masked array, which is not supported; pass {name}.filled(-np.inf)"
        )
    if gpu_library(array):
        raise ValueError(f"{name} is on a GPU, but {first} is not")
    library = _library_of(array.__class__)
    try:
        return library.to_numpy(name, array) if library else np.asarray(array)
    except ValueError as error:
        raise ValueError(f"{name} cannot be made into an array: {error}") from None


def as_writable_numpy(out: Any, first: str) -> Any:
    array = as_numpy("out", out, first)
    if not isinstance(out, np.ndarray) and not hasattr(out, "__dlpack__"):
        raise TypeError(f"out must be an array or a tensor; got {type(out).__name__}")
    if not array.flags.writeable:
        raise ValueError("out is read-only")
    return array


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
