# What a type checker sees of this package. The real signatures and the docstrings are in the files
# that `__init__.py` imports, and tests/test_types.py checks that the two agree.
#
# The type of a result depends on the arguments, so each function has these overloads:
#
# 1. With `out`, the result is that very array.
# 2. For a PyTorch, JAX, CuPy or Numba array, it is an array of the same library.
# 3. For anything else, such as a NumPy array, a list or a DataFrame, it is NumPy's.
#
# A function with a flag such as `return_sign` has the three for a flag that is false, again for one
# that is true, and a last overload for a flag whose value the checker does not know.
#
# The TypedDicts list the keyword arguments, so that the overloads need not repeat them.
#
# The overloads overlap on purpose: a tensor is also an `AnyArray`, and the first match wins.
# mypy: disable-error-code="overload-overlap"

from collections.abc import Iterable
from typing import Any, Literal, SupportsIndex, TypedDict, TypeVar, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from ._api.array_types import AnyArray, DType, IndexPerRow, LibraryArray, Number, PerRow
from ._api.explain import explain, has_gpu
from ._api.precompile import precompile
from ._api.types import Device, GpuName, Kernel, KernelName, Reduction
from ._arrays.placeholder import Placeholder
from ._problem.functions import Groups
from ._problem.request import Axis
from ._ragged.api import groups_of

__all__ = [
    "GPUS",
    "KERNELS",
    "cross_entropy",
    "cross_entropy_and_gradient",
    "entropy",
    "explain",
    "groups_of",
    "has_gpu",
    "js_divergence",
    "kl_divergence",
    "log_prob",
    "log_softmax",
    "log_softmax_backward",
    "logsumexp",
    "placeholder",
    "precompile",
    "sample",
    "segment_log_softmax",
    "segment_logsumexp",
    "segment_softmax",
    "softmax",
    "softmax_backward",
    "softmax_top_k",
]

__version__: str
GPUS: tuple[GpuName, ...]
KERNELS: tuple[KernelName, ...]

_T = TypeVar("_T")
_Out = TypeVar("_Out", bound=AnyArray)

class _Run(TypedDict, total=False):
    dtype: DType | None
    kernel: Kernel | None
    device: Device | None
    stream: object

class _Segments(_Run, total=False):
    temperature: AnyArray | None
    where: AnyArray | None

class _KlDivergence(_Segments, total=False):
    softcap: Number | None

class _JsDivergence(_KlDivergence, total=False):
    beta: Number

class _Entropy(_KlDivergence, total=False):
    batch_invariant: bool

class _LogProb(_Entropy, total=False):
    ignore_index: int

class _Loss(_LogProb, total=False):
    weight: AnyArray | None
    label_smoothing: Number
    z_loss: Number

class _Backward(_Run, total=False):
    scale: Number | None

class _Logits(_KlDivergence, _Backward, total=False):
    bias: AnyArray | None
    causal: bool
    sinks: AnyArray | None

class _Filters(TypedDict, total=False):
    top_k: AnyArray | None
    top_p: AnyArray | None
    min_p: AnyArray | None

class _LogSoftmax(_Logits, _Filters, total=False):
    batch_invariant: bool

class _Softmax(_LogSoftmax, total=False):
    alpha: Number
    beta: Number

class _LogSumExp(_Logits, total=False):
    b: AnyArray | None
    keepdims: bool
    batch_invariant: bool

class _Sample(_Entropy, _Filters, total=False):
    bias: AnyArray | None

class _TopK(_Logits, total=False):
    renormalize: bool
    log: bool

# ---- softmax, log_softmax and logsumexp

@overload
def softmax(x: AnyArray, axis: Axis = -1, *, out: _Out, **options: Unpack[_Softmax]) -> _Out: ...
@overload
def softmax(
    x: LibraryArray[_T], axis: Axis = -1, *, out: None = None, **options: Unpack[_Softmax]
) -> _T: ...
@overload
def softmax(
    x: Number, axis: Axis = -1, *, out: None = None, **options: Unpack[_Softmax]
) -> np.floating[Any]: ...
@overload
def softmax(
    x: AnyArray, axis: Axis = -1, *, out: None = None, **options: Unpack[_Softmax]
) -> NDArray[Any]: ...
@overload
def log_softmax(
    x: AnyArray, axis: Axis = -1, *, out: _Out, **options: Unpack[_LogSoftmax]
) -> _Out: ...
@overload
def log_softmax(
    x: LibraryArray[_T], axis: Axis = -1, *, out: None = None, **options: Unpack[_LogSoftmax]
) -> _T: ...
@overload
def log_softmax(
    x: Number, axis: Axis = -1, *, out: None = None, **options: Unpack[_LogSoftmax]
) -> np.floating[Any]: ...
@overload
def log_softmax(
    x: AnyArray, axis: Axis = -1, *, out: None = None, **options: Unpack[_LogSoftmax]
) -> NDArray[Any]: ...
@overload
def logsumexp(
    x: AnyArray,
    axis: Axis = -1,
    *,
    return_sign: Literal[False] = False,
    out: _Out,
    **options: Unpack[_LogSumExp],
) -> _Out: ...
@overload
def logsumexp(
    x: LibraryArray[_T],
    axis: Axis = -1,
    *,
    return_sign: Literal[False] = False,
    out: None = None,
    **options: Unpack[_LogSumExp],
) -> _T: ...
@overload
def logsumexp(
    x: AnyArray,
    axis: Axis = -1,
    *,
    return_sign: Literal[False] = False,
    out: None = None,
    **options: Unpack[_LogSumExp],
) -> PerRow: ...
@overload
def logsumexp(
    x: AnyArray,
    axis: Axis = -1,
    *,
    return_sign: Literal[True],
    out: _Out,
    **options: Unpack[_LogSumExp],
) -> tuple[_Out, Any]: ...
@overload
def logsumexp(
    x: LibraryArray[_T],
    axis: Axis = -1,
    *,
    return_sign: Literal[True],
    out: None = None,
    **options: Unpack[_LogSumExp],
) -> tuple[_T, _T]: ...
@overload
def logsumexp(
    x: AnyArray,
    axis: Axis = -1,
    *,
    return_sign: Literal[True],
    out: None = None,
    **options: Unpack[_LogSumExp],
) -> tuple[PerRow, PerRow]: ...
@overload
def logsumexp(
    x: AnyArray,
    axis: Axis = -1,
    *,
    return_sign: bool,
    out: AnyArray | None = None,
    **options: Unpack[_LogSumExp],
) -> Any: ...

# ---- Gradients

@overload
def softmax_backward(
    dy: AnyArray, y: AnyArray, axis: Axis = -1, *, out: _Out, **options: Unpack[_Backward]
) -> _Out: ...
@overload
def softmax_backward(
    dy: LibraryArray[_T],
    y: AnyArray,
    axis: Axis = -1,
    *,
    out: None = None,
    **options: Unpack[_Backward],
) -> _T: ...
@overload
def softmax_backward(
    dy: AnyArray, y: AnyArray, axis: Axis = -1, *, out: None = None, **options: Unpack[_Backward]
) -> NDArray[Any]: ...
@overload
def log_softmax_backward(
    dy: AnyArray, y: AnyArray, axis: Axis = -1, *, out: _Out, **options: Unpack[_Backward]
) -> _Out: ...
@overload
def log_softmax_backward(
    dy: LibraryArray[_T],
    y: AnyArray,
    axis: Axis = -1,
    *,
    out: None = None,
    **options: Unpack[_Backward],
) -> _T: ...
@overload
def log_softmax_backward(
    dy: AnyArray, y: AnyArray, axis: Axis = -1, *, out: None = None, **options: Unpack[_Backward]
) -> NDArray[Any]: ...

# ---- Losses, entropy and divergences

@overload
def cross_entropy(
    x: AnyArray,
    targets: AnyArray,
    axis: int = -1,
    *,
    reduction: Reduction = "mean",
    out: _Out,
    **options: Unpack[_Loss],
) -> _Out: ...
@overload
def cross_entropy(
    x: LibraryArray[_T],
    targets: AnyArray,
    axis: int = -1,
    *,
    reduction: Reduction = "mean",
    out: None = None,
    **options: Unpack[_Loss],
) -> _T: ...
@overload
def cross_entropy(
    x: AnyArray,
    targets: AnyArray,
    axis: int = -1,
    *,
    reduction: Literal["mean", "sum"] = "mean",
    out: None = None,
    **options: Unpack[_Loss],
) -> np.floating[Any]: ...
@overload
def cross_entropy(
    x: AnyArray,
    targets: AnyArray,
    axis: int = -1,
    *,
    reduction: Reduction,
    out: None = None,
    **options: Unpack[_Loss],
) -> PerRow: ...
@overload
def cross_entropy_and_gradient(
    x: AnyArray,
    targets: AnyArray,
    axis: int = -1,
    *,
    reduction: Reduction = "mean",
    out: _Out,
    **options: Unpack[_Loss],
) -> tuple[Any, _Out]: ...
@overload
def cross_entropy_and_gradient(
    x: LibraryArray[_T],
    targets: AnyArray,
    axis: int = -1,
    *,
    reduction: Reduction = "mean",
    out: None = None,
    **options: Unpack[_Loss],
) -> tuple[_T, _T]: ...
@overload
def cross_entropy_and_gradient(
    x: AnyArray,
    targets: AnyArray,
    axis: int = -1,
    *,
    reduction: Literal["mean", "sum"] = "mean",
    out: None = None,
    **options: Unpack[_Loss],
) -> tuple[np.floating[Any], NDArray[Any]]: ...
@overload
def cross_entropy_and_gradient(
    x: AnyArray,
    targets: AnyArray,
    axis: int = -1,
    *,
    reduction: Reduction,
    out: None = None,
    **options: Unpack[_Loss],
) -> tuple[PerRow, NDArray[Any]]: ...
@overload
def log_prob(
    x: AnyArray,
    indices: AnyArray,
    axis: int = -1,
    *,
    return_entropy: Literal[False] = False,
    out: _Out,
    **options: Unpack[_LogProb],
) -> _Out: ...
@overload
def log_prob(
    x: LibraryArray[_T],
    indices: AnyArray,
    axis: int = -1,
    *,
    return_entropy: Literal[False] = False,
    out: None = None,
    **options: Unpack[_LogProb],
) -> _T: ...
@overload
def log_prob(
    x: AnyArray,
    indices: AnyArray,
    axis: int = -1,
    *,
    return_entropy: Literal[False] = False,
    out: None = None,
    **options: Unpack[_LogProb],
) -> PerRow: ...
@overload
def log_prob(
    x: AnyArray,
    indices: AnyArray,
    axis: int = -1,
    *,
    return_entropy: Literal[True],
    out: _Out,
    **options: Unpack[_LogProb],
) -> tuple[_Out, Any]: ...
@overload
def log_prob(
    x: LibraryArray[_T],
    indices: AnyArray,
    axis: int = -1,
    *,
    return_entropy: Literal[True],
    out: None = None,
    **options: Unpack[_LogProb],
) -> tuple[_T, _T]: ...
@overload
def log_prob(
    x: AnyArray,
    indices: AnyArray,
    axis: int = -1,
    *,
    return_entropy: Literal[True],
    out: None = None,
    **options: Unpack[_LogProb],
) -> tuple[PerRow, PerRow]: ...
@overload
def log_prob(
    x: AnyArray,
    indices: AnyArray,
    axis: int = -1,
    *,
    return_entropy: bool,
    out: AnyArray | None = None,
    **options: Unpack[_LogProb],
) -> Any: ...
@overload
def entropy(x: AnyArray, axis: Axis = -1, *, out: _Out, **options: Unpack[_Entropy]) -> _Out: ...
@overload
def entropy(
    x: LibraryArray[_T], axis: Axis = -1, *, out: None = None, **options: Unpack[_Entropy]
) -> _T: ...
@overload
def entropy(
    x: AnyArray, axis: Axis = -1, *, out: None = None, **options: Unpack[_Entropy]
) -> PerRow: ...
@overload
def kl_divergence(
    x: AnyArray, y: AnyArray, axis: Axis = -1, *, out: _Out, **options: Unpack[_KlDivergence]
) -> _Out: ...
@overload
def kl_divergence(
    x: LibraryArray[_T],
    y: AnyArray,
    axis: Axis = -1,
    *,
    out: None = None,
    **options: Unpack[_KlDivergence],
) -> _T: ...
@overload
def kl_divergence(
    x: AnyArray, y: AnyArray, axis: Axis = -1, *, out: None = None, **options: Unpack[_KlDivergence]
) -> PerRow: ...
@overload
def js_divergence(
    x: AnyArray, y: AnyArray, axis: Axis = -1, *, out: _Out, **options: Unpack[_JsDivergence]
) -> _Out: ...
@overload
def js_divergence(
    x: LibraryArray[_T],
    y: AnyArray,
    axis: Axis = -1,
    *,
    out: None = None,
    **options: Unpack[_JsDivergence],
) -> _T: ...
@overload
def js_divergence(
    x: AnyArray, y: AnyArray, axis: Axis = -1, *, out: None = None, **options: Unpack[_JsDivergence]
) -> PerRow: ...

# ---- Sampling and top-k

@overload
def sample(
    x: AnyArray,
    uniform: AnyArray,
    axis: int = -1,
    *,
    return_log_prob: Literal[False] = False,
    out: _Out,
    **options: Unpack[_Sample],
) -> _Out: ...
@overload
def sample(
    x: LibraryArray[_T],
    uniform: AnyArray,
    axis: int = -1,
    *,
    return_log_prob: Literal[False] = False,
    out: None = None,
    **options: Unpack[_Sample],
) -> _T: ...
@overload
def sample(
    x: AnyArray,
    uniform: AnyArray,
    axis: int = -1,
    *,
    return_log_prob: Literal[False] = False,
    out: None = None,
    **options: Unpack[_Sample],
) -> IndexPerRow: ...
@overload
def sample(
    x: AnyArray,
    uniform: AnyArray,
    axis: int = -1,
    *,
    return_log_prob: Literal[True],
    out: _Out,
    **options: Unpack[_Sample],
) -> tuple[_Out, Any]: ...
@overload
def sample(
    x: LibraryArray[_T],
    uniform: AnyArray,
    axis: int = -1,
    *,
    return_log_prob: Literal[True],
    out: None = None,
    **options: Unpack[_Sample],
) -> tuple[_T, _T]: ...
@overload
def sample(
    x: AnyArray,
    uniform: AnyArray,
    axis: int = -1,
    *,
    return_log_prob: Literal[True],
    out: None = None,
    **options: Unpack[_Sample],
) -> tuple[IndexPerRow, PerRow]: ...
@overload
def sample(
    x: AnyArray,
    uniform: AnyArray,
    axis: int = -1,
    *,
    return_log_prob: bool,
    out: AnyArray | None = None,
    **options: Unpack[_Sample],
) -> Any: ...
@overload
def softmax_top_k(
    x: AnyArray, k: int, axis: int = -1, *, out: _Out, **options: Unpack[_TopK]
) -> tuple[_Out, Any]: ...
@overload
def softmax_top_k(
    x: LibraryArray[_T], k: int, axis: int = -1, *, out: None = None, **options: Unpack[_TopK]
) -> tuple[_T, _T]: ...
@overload
def softmax_top_k(
    x: AnyArray, k: int, axis: int = -1, *, out: None = None, **options: Unpack[_TopK]
) -> tuple[NDArray[Any], NDArray[np.int64]]: ...

# ---- Ragged groups

@overload
def segment_softmax(
    x: AnyArray,
    offsets: AnyArray | Groups,
    axis: int = 0,
    *,
    out: _Out,
    **options: Unpack[_Segments],
) -> _Out: ...
@overload
def segment_softmax(
    x: LibraryArray[_T],
    offsets: AnyArray | Groups,
    axis: int = 0,
    *,
    out: None = None,
    **options: Unpack[_Segments],
) -> _T: ...
@overload
def segment_softmax(
    x: AnyArray,
    offsets: AnyArray | Groups,
    axis: int = 0,
    *,
    out: None = None,
    **options: Unpack[_Segments],
) -> NDArray[Any]: ...
@overload
def segment_log_softmax(
    x: AnyArray,
    offsets: AnyArray | Groups,
    axis: int = 0,
    *,
    out: _Out,
    **options: Unpack[_Segments],
) -> _Out: ...
@overload
def segment_log_softmax(
    x: LibraryArray[_T],
    offsets: AnyArray | Groups,
    axis: int = 0,
    *,
    out: None = None,
    **options: Unpack[_Segments],
) -> _T: ...
@overload
def segment_log_softmax(
    x: AnyArray,
    offsets: AnyArray | Groups,
    axis: int = 0,
    *,
    out: None = None,
    **options: Unpack[_Segments],
) -> NDArray[Any]: ...
@overload
def segment_logsumexp(
    x: AnyArray,
    offsets: AnyArray | Groups,
    axis: int = 0,
    *,
    out: _Out,
    **options: Unpack[_Segments],
) -> _Out: ...
@overload
def segment_logsumexp(
    x: LibraryArray[_T],
    offsets: AnyArray | Groups,
    axis: int = 0,
    *,
    out: None = None,
    **options: Unpack[_Segments],
) -> _T: ...
@overload
def segment_logsumexp(
    x: AnyArray,
    offsets: AnyArray | Groups,
    axis: int = 0,
    *,
    out: None = None,
    **options: Unpack[_Segments],
) -> NDArray[Any]: ...

# ---- Planning. This is here because it takes PyTorch's dtypes too.

def placeholder(
    shape: SupportsIndex | Iterable[SupportsIndex],
    dtype: DType = "float32",
    order: Literal["C", "F"] = "C",
) -> Placeholder: ...
