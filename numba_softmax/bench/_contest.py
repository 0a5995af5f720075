"""Checking and timing several functions on the same operands."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._arrays.adapters import gpu_library
from .._cuda.presence import SIMULATED
from .._support import threads
from .._support.bounds import finfo, relative_bound
from .._support.dtypes import FLOATS, SIZES, Array, name_of
from .._support.progress import with_progress
from ._results import on_the_host
from ._rigs import Rig
from ._timers import Operands, Timer, copies_to_rotate, take_turns
from ._timings import Timings

Key = TypeVar("Key", bound=Hashable)
Results = list[NDArray[Any]]
PIECE_ELEMENTS = 2**18  # Results are compared in pieces of this size, on several threads.
MOST_GAPS = 2  # With their gaps, the copies of a slice may take this many times the usual memory.
_CEILING = object()


def rig_for(x: Array) -> Rig:
    library = gpu_library(x)
    if library is None or SIMULATED or hasattr(x, "block_until_ready"):
        return Rig(x)
    from ._gpu_rigs import RIGS

    if (rig := RIGS.get(type(library).__name__)) is None:
        raise TypeError(f"x must be a PyTorch, CuPy, JAX or Numba array; got {type(x).__name__}")
    return rig(x, library)


def size_of(arrays: Any) -> int:
    """Return the bytes in an array, or in a tuple of them."""
    if isinstance(arrays, tuple):
        return sum(map(size_of, arrays))
    return int(np.prod(arrays.shape)) * SIZES.get(name_of(arrays.dtype), arrays.dtype.itemsize)


def rotated(rig: Rig, operands: Operands, moved_bytes: int) -> list[Operands]:
    """Return enough copies of the operands that none is still in a cache when its turn comes."""
    # A copy of a slice has its gaps too, and those must not take much more memory.
    with_gaps = sum(map(rig.span_of, operands)) // MOST_GAPS
    count = 1 if SIMULATED else copies_to_rotate(max(moved_bytes, with_gaps))
    return [tuple(map(rig.copy, operands)) for _ in range(count)]


def contest(
    rig: Rig,
    calls: Mapping[Key, Callable[..., Any]],
    sets: Sequence[Operands],
    *,
    inputs: int = 1,
    before_check: Callable[[], object] = lambda: None,
) -> Timings[Key]:
    """Check each call's result against the first that works, and time the calls and a plain copy.

    `sets` has several copies of the operands. In each, the first `inputs` are the arrays that a
    call reads, and the rest are buffers for its results.
    """
    timers: dict[Any, Timer] = {}
    notes: dict[Key, str] = {}
    wrong = set()
    expected: Results | None = None
    untouched = [rig.copy(each) for each in sets[0][:inputs]]  # A call may overwrite its inputs.
    for key in with_progress("checking", list(calls), len(calls)):
        try:
            before_check()
            results = _results(rig, calls[key](*map(rig.copy, untouched), *sets[0][inputs:]))
            timers[key], notes[key] = rig.timer(calls[key], sets)
        except Exception as error:  # A peer may refuse a shape in any way that it likes.
            notes[key] = f"raised {type(error).__name__}: {' '.join(str(error).split())[:200]}"
            continue
        if expected is None:
            expected, first = [each.copy("K") for each in results], key
        elif not _agree(results, expected):
            wrong.add(key)
            notes[key] = f"differs from {getattr(first, 'summary', first)}"
    if expected is None:
        return Timings(rig.device, {}, 0.0, notes, wrong)

    x = sets[0][0]
    seconds: dict[Any, float] = take_turns(
        timers | {_CEILING: rig.ceiling([each[0] for each in sets])}
    )
    moved_bytes = size_of(sets[0][:inputs]) + size_of(tuple(expected))
    ceiling = seconds.pop(_CEILING) * moved_bytes / (2 * size_of(x))
    return Timings(rig.device, seconds, ceiling, notes, wrong)


def _results(rig: Rig, returned: Any) -> Results:
    if returned is None:
        raise TypeError("it returned None, and not its result")
    rig.wait(returned)
    return on_the_host(returned)


def _agree(results: Results, expected: Results) -> bool:
    if [each.shape for each in results] != [each.shape for each in expected]:
        return False
    return all(map(_is_near, results, expected))


def _is_near(got: NDArray[Any], expected: NDArray[Any]) -> bool:
    """Whether two results are close enough to show that the functions compute the same thing.

    The bounds are looser than our own, because other libraries promise less accuracy.
    """
    if not {got.dtype.name, expected.dtype.name} <= set(FLOATS):
        return bool(np.array_equal(got, expected))
    narrow = min(got.dtype, expected.dtype, key=lambda dtype: -finfo(dtype).eps)
    working: Any = np.float64 if narrow.itemsize == 8 else np.float32
    relative = (4 if narrow.itemsize == 2 else 10) * relative_bound(narrow)
    flat = got.reshape(-1), expected.reshape(-1)

    @np.errstate(all="ignore")
    def in_piece(first: int) -> bool:
        a, b = (each[first : first + PIECE_ELEMENTS].astype(working, copy=False) for each in flat)
        sizes = abs(b)
        largest = sizes.max(where=sizes < np.inf, initial=0)  # For terms that cancel.
        absolute = 16 * np.finfo(working).eps * largest + float(finfo(narrow).smallest_subnormal)
        is_near = (abs(a - b) <= relative * sizes + absolute) & (sizes < np.inf)
        return bool(is_near.all() or (is_near | (a == b) | ((a != a) & (b != b))).all())

    with ThreadPoolExecutor(threads.available()) as pool:
        return all(pool.map(in_piece, range(0, got.size, PIECE_ELEMENTS)))
