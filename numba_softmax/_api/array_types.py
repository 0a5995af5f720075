"""The types of arrays, as a type checker sees them. `__init__.pyi` explains how they are used.

PyTorch, JAX and CuPy may not be installed, so their classes cannot be named here. Each protocol
below recognises one library's arrays by a method that only those have. The method returns the
library's plain array, which tells the checker the type of our result. So the softmax of a
`torch.nn.Parameter` is a `Tensor`, as it is at run time.
"""

from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

_Plain = TypeVar("_Plain", covariant=True)


class TorchTensor(Protocol[_Plain]):
    def contiguous(self) -> _Plain: ...


class JaxArray(Protocol[_Plain]):
    def block_until_ready(self) -> _Plain: ...


class CuPyArray(Protocol[_Plain]):
    def reduced_view(self) -> _Plain: ...


class NumbaArray(Protocol[_Plain]):
    def copy_to_host(self) -> object: ...
    def squeeze(self) -> _Plain: ...


class HasDLPack(Protocol):
    def __dlpack_device__(self) -> object: ...


class HasCudaArrayInterface(Protocol):
    @property
    def __cuda_array_interface__(self) -> object: ...


class TorchDType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...


# An array whose results are arrays of its own library.
LibraryArray = TorchTensor[_Plain] | JaxArray[_Plain] | CuPyArray[_Plain] | NumbaArray[_Plain]
# All that can be an array argument. Whatever is not a `LibraryArray` gives NumPy's results.
AnyArray = ArrayLike | LibraryArray[object] | HasDLPack | HasCudaArrayInterface
DType = DTypeLike | TorchDType
Number = float | np.number[Any]

# A result with one number for each row is a NumPy array, or a NumPy scalar if no axis is left.
# Which of the two depends on the input's shape, which a checker does not know. To name the scalar's
# type here would make every `result[0]` an error, so `Any` stands for it.
PerRow = NDArray[Any] | Any
IndexPerRow = NDArray[np.int64] | Any
