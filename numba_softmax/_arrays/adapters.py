"""Finding an array's adapter, and converting host arrays to NumPy's and back."""

from functools import cache
from importlib import import_module
from typing import Any, Literal

import numpy as np
import numpy.ma  # NumPy would import it inside a call, where an import swallows a TimeoutError.
from numpy.typing import NDArray

from .._support.dtypes import FLOATS, Array, name_of
from .._support.interrupts import uninterrupted
from .library import Library
from .views import scalar_if_no_axes

# The adapter's module, by the top-level package that defines an array's class or a base of it.
_ADAPTERS = {"torch": "torch", "cupy": "cupy", "jax": "jax", "jaxlib": "jax", "numba": "numba"}


def gpu_library(array: Array) -> Library | None:
    """Return the adapter for an array that is on a GPU, and None for anything else."""
    library = _library_of(array.__class__)
    return library if library and library.on_gpu(array) else None


def library_of_arrays(kind: type) -> Library | None:
    """Return the adapter for a class whose instances could be on a GPU, and None for any other."""
    return _library_of(kind) if _can_export(kind) or kind.__name__ == "FakeCUDAArray" else None


def has_adapter(array: Array) -> bool:
    """Whether an array is on a GPU, or belongs to a library that has an adapter of its own."""
    return _adapter_name(array.__class__) != "other" or gpu_library(array) is not None


def type_of(name: str, array: Array) -> str:
    """Return the name of an argument's element type. The argument may be a list or a number."""
    dtype = getattr(array, "dtype", None)
    if dtype is None:
        if library := gpu_library(array):
            dtype = library.dtype(name, array)
        else:
            dtype = as_numpy(name, array, "x").dtype
    return _name_of_type(dtype)


def holds_floats(name: str, array: Array) -> bool:
    return type_of(name, array) in FLOATS


@cache
def _name_of_type(dtype: object) -> str:
    return getattr(dtype, "name", name_of(dtype))


def own_device(array: Array) -> Literal["cpu"] | None:
    """Return the `device` argument that computes where an array lives."""
    return None if gpu_library(array) else "cpu"


def as_numpy(name: str, array: Array, first: str) -> NDArray[Any]:
    """Return the argument `name` as a NumPy array, which is a view of it where that is possible.

    `first` is the name of the call's first input, which is on the host. It is for error messages.
    """
    if np.ma.isMaskedArray(array) and array.mask.any():
        raise TypeError(f"{name} has masked elements, which have no meaning there; fill them in")
    if gpu_library(array):
        raise ValueError(f"{name} is on a GPU, but {first} is not")
    if hasattr(array, "todense"):
        raise TypeError(f"{name} is a sparse {type(array).__name__}; pass {name}.todense()")
    library = _library_of(array.__class__)
    try:
        return library.to_numpy(name, array) if library else np.asarray(array)
    except ValueError as error:
        raise ValueError(f"{name} cannot be made into an array: {error}") from None


def as_writable_numpy(out: Array, first: str) -> NDArray[Any]:
    """Return a NumPy view of `out`, or raise an error if writing to that would not change `out`."""
    array = as_numpy("out", out, first)
    if not isinstance(out, np.ndarray) and not hasattr(out, "__dlpack__"):
        raise TypeError(f"out must be an array or a tensor; got {type(out).__name__}")
    # Convert it a second time. Two views would share their memory, and two copies would not.
    if (
        out is not array
        and array.size
        and not np.may_share_memory(array, as_numpy("out", out, first))
    ):
        raise TypeError(f"out is a {type(out).__name__}, which gives NumPy only a copy to write to")
    if not array.flags.writeable:
        raise ValueError("out is read-only")
    return array


def from_numpy(result: NDArray[Any], like: Array) -> Array:
    """Return `result` as an array of the library of `like`, which is on the host."""
    library = _library_of(like.__class__)
    return library.from_numpy(result, like) if library else scalar_if_no_axes(result)


def mark_written(out: Array) -> None:
    """Tell the library of `out` that its contents have changed."""
    if library := _library_of(out.__class__):
        library.mark_written(out)


@cache
@uninterrupted()
def _library_of(array_class: type) -> Library | None:
    """Return None for NumPy's classes. Any class that is unknown gets the adapter `other.py`."""
    adapter = _adapter_name(array_class)
    if issubclass(array_class, np.ndarray | np.generic):
        return None
    return import_module(f"{__package__}.{adapter}").LIBRARY


@cache
def _adapter_name(array_class: type) -> str:
    if array_class.__module__.startswith("numba.cuda.simulator."):
        return "simulated"
    is_array = _can_export(array_class)
    packages = [base.__module__.partition(".")[0] for base in array_class.__mro__ if is_array]
    return next((_ADAPTERS[package] for package in packages if package in _ADAPTERS), "other")


def _can_export(array_class: type) -> bool:
    return hasattr(array_class, "__dlpack__") or hasattr(array_class, "__cuda_array_interface__")
