"""`check_softmax`, and the rows and shapes that expose a softmax that is only nearly right."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._api.softmax import log_softmax, logsumexp, softmax
from .._arrays.download import to_host
from .._cuda.presence import SIMULATED
from .._problem.request import float_type
from .._support.dtypes import DTYPES, Array
from ._arguments import check_axis_and_function, is_integer
from ._compare import Expected, assert_close
from ._reference import reference

LENGTHS = (1, 7, 32, 33, 255, 1000, 4099)
# These counts of rows are primes, so that the last block is partial however many rows a block
# takes. The largest needs two blocks even with one thread for each row.
MORE_ROWS = (37, 131, 521, 1031)
FAR = 1000  # Two kinds of row lie this far from 0.
# `x - logsumexp(x)` is a poor log_softmax, because the logsumexp is rounded at the size of `x`.
# Rows this far from 0 make that error plain, and still fit in float16.
FAR_FOR_LOG_SOFTMAX = 30000
MOST_BLOCK_THREADS = 1024
MOST_ELEMENTS = 2**16 if SIMULATED else 2**22  # A larger matrix of MORE_ROWS is skipped.


def check_softmax(
    f: Callable[[NDArray[Any]], Array],
    *,
    lengths: Iterable[int] = LENGTHS,
    rows: int | Iterable[int] | None = None,
    axis: int = -1,
    dtype: DTypeLike = np.float32,
    function: Callable[..., Any] = softmax,
) -> None:
    """Test your own softmax on hard inputs, and raise an AssertionError if it gets one wrong.

    It calls `f(x)` on matrices of several shapes. They hold nine kinds of row, such as one whose
    exponentials overflow and one that begins with `-inf`. The error names the shape, the row and
    its kind. A *row* lies along `axis`, so with `axis=0` it is a column of the matrix.

    Parameters
    ----------
    f : callable
        Your function. It gets a NumPy array in C order. It may return an array of any library, or
        overwrite its argument and return that.
    lengths : iterable of ints, default (1, 7, 32, 33, 255, 1000, 4099)
        The lengths of row to try. Include one that gives each of your threads several elements.
    rows : int or iterable of ints, optional
        The numbers of rows to try, each at every length. The default is described in the notes.
    axis : int, default -1
        The axis that `f` normalises. It is not passed to `f`. If it is an axis that a matrix does
        not have, `x` gets further axes of length 2.
    dtype : dtype, default float32
        The type of `x`. The result must be as accurate as `assert_close` requires of that type.
    function : callable, default `numba_softmax.softmax`
        What `f` computes: `ns.softmax`, `ns.log_softmax` or `ns.logsumexp`. The result of a
        logsumexp may keep `axis` with length 1, or drop it.

    Notes
    -----
    By default, each length is tried with 9 rows. Those may fit in one block, which would hide a
    kernel that ignores `blockIdx` or drops a last, partial block. So the shortest length other than
    1 is also tried with 37, 131, 521 and 1031 rows.

    Two limits keep those four extra matrices quick. A matrix is skipped if it has more than `2**22`
    elements, or `2**16` in the simulator. And in the simulator, the rest are skipped once your
    kernel has run more than 1024 threads, since that takes more than one block.

    For `log_softmax` and `logsumexp`, the error bound is absolute where the right result lies
    between -1 and 1, and relative elsewhere. So a kernel that takes a plain `log(sum)` passes,
    although it is less accurate near 0 than this package's own functions. A log_softmax that is
    computed as `x - logsumexp(x)` fails, because it loses digits on large logits: subtract the
    maximum first, and then the logarithm of the sum.

    Examples
    --------
    >>> def my_softmax(x):
    ...     terms = np.exp(x - x.max(axis=-1, keepdims=True))
    ...     return terms / terms.sum(axis=-1, keepdims=True)
    >>> testing.check_softmax(my_softmax)

    For another function or axis, say which:

    >>> testing.check_softmax(lambda x: ns.logsumexp(x, axis=0), axis=0, function=ns.logsumexp)
    """
    __tracebackhide__ = True
    if not callable(f):
        raise TypeError(f"f must be a function of one array; got {type(f).__name__}")
    check_axis_and_function(axis, function)
    checker = _Checker(f, function, int(axis), DTYPES[float_type(dtype)])
    lengths = _sizes("lengths", lengths)
    counts = [KINDS] if rows is None else _sizes("rows", rows)
    threads = {}  # For each length, how many threads the simulator ran in its latest check.
    for length, count in itertools.product(lengths, counts):
        threads[length] = checker.check(count, length)
    if rows is None:
        short = min((length for length in lengths if length > 1), default=1)
        for count in MORE_ROWS:
            if threads[short] <= MOST_BLOCK_THREADS and count * short <= MOST_ELEMENTS:
                threads[short] = checker.check(count, short)


def _sizes(name: str, given: Any) -> list[int]:
    sizes = list(given) if isinstance(given, Iterable) else [given]
    if not sizes or not all(is_integer(each) and each > 0 for each in sizes):
        raise ValueError(f"{name} must be one or more integers above 0; got {sizes}")
    return list(map(int, sizes))


def _one_of_each_kind(noise: NDArray[Any], far: int = FAR) -> dict[str, NDArray[Any]]:
    length = len(noise)
    place = np.arange(length)
    is_last = place == length - 1
    return {
        "an ordinary row": noise,
        "a row of equal logits": np.zeros(length),
        f"a row near {far}, whose exponentials overflow": noise + far,
        f"a row near -{far}, whose exponentials are all 0": noise - far,
        "a row whose last element is by far the largest": noise + 200 * is_last,
        "a row of small terms after a large one": np.where(place == 0, 0, -9.0),
        "a rising row": np.linspace(-8, 8, length),
        "a row that is -inf but for its last element": np.where(is_last, noise, -np.inf),
        "a row whose second half is -inf": np.where(2 * place < length, noise, -np.inf),
    }


KINDS = len(_one_of_each_kind(np.zeros(1)))


def _hard_rows(length: int, far: int) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield each kind's name and row in turn, without end, and with new noise every time round."""
    generator = np.random.default_rng(length)
    while True:
        yield from _one_of_each_kind(generator.normal(0, 2, length), far).items()


@dataclass(frozen=True)
class _Checker:
    f: Callable[[NDArray[Any]], Array]
    function: Callable[..., Any]
    axis: int
    dtype: np.dtype[Any]

    def check(self, count: int, length: int) -> int:
        """Check `count` rows at a time until every kind has had its turn.

        Return the most threads that a kernel ran for one matrix in the simulator, or else 0.
        """
        __tracebackhide__ = True
        ndim = max(2, self.axis + 1, -self.axis)
        shape = (*[2] * (ndim - 2), count, length)
        far = FAR_FOR_LOG_SOFTMAX if self.function is log_softmax else FAR
        source, threads = _hard_rows(length, far), 0
        for _ in range(0, KINDS, count):
            kinds, rows = zip(*(next(source) for _ in range(math.prod(shape[:-1]))), strict=True)
            logits = np.reshape(rows, shape).astype(self.dtype)
            try:
                result, threads = _call_and_count_threads(self.f, self._laid_out(logits))
            except Exception as error:
                raise AssertionError(self._about_error(error, kinds, logits)) from error
            self._compare(result, kinds, logits)
        return threads

    def _laid_out(self, logits: NDArray[Any]) -> NDArray[Any]:
        """Return the `x` for `f`, from `logits` whose rows lie along the last axis."""
        return np.moveaxis(logits, -1, self.axis).copy()

    def _compare(self, result: Array, kinds: tuple[str, ...], logits: NDArray[Any]) -> None:
        __tracebackhide__ = True
        name, x = self.function.__name__, self._laid_out(logits)
        if result is None:
            raise AssertionError(f"f returned None, and not the {name}")
        # Whatever its own type, the result is held to the input's bounds.
        y = to_host(result, "f's result").astype(self.dtype)
        expected = self._expected(x, self.axis)
        right_shape = logits.shape[:-1] if self.function is logsumexp else x.shape
        if y.shape not in (right_shape, expected.shape):
            raise AssertionError(
                f"f gave shape {y.shape} for x of shape {x.shape}, whose {name} along axis "
                f"{self.axis} has shape {right_shape}{self._about_other_functions(x, y)}"
            )
        y = y.reshape(expected.shape)
        with suppress(AssertionError):
            assert_close(y, expected)
            return
        results = np.moveaxis(y, self.axis, -1).reshape(len(kinds), -1)
        for number, row in enumerate(logits.reshape(len(kinds), -1)):
            try:
                assert_close(results[number], self._expected(row, 0))
            except AssertionError as error:
                raise AssertionError(
                    self._worded(f"wrong for {kinds[number]}, at length {len(row)}: in row ")
                    + f"{number} of {len(kinds)}, along axis {self.axis} of shape {x.shape}, "
                    + str(error)
                    + (self._about_other_axes(x, y) or self._about_other_functions(x, y))
                ) from None

    def _worded(self, text: str) -> str:
        """Call a row a column if it runs down a matrix."""
        return text.replace("row", "column") if self.axis in (0, -2) else text

    def _expected(self, x: NDArray[Any], axis: int) -> Expected:
        """Return the reference, which has as many axes as `x`."""
        options = {"keepdims": True} if self.function is logsumexp else {}
        expected = reference(self.function, x, axis, **options)
        if self.function is not softmax:
            # Near 0, hold a logarithm to an absolute bound. That equals the relative bound that a
            # softmax must meet, and lets a kernel pass without using `log1p`.
            expected.terms = np.maximum(expected.terms, 1)
        return expected

    def _about_other_axes(self, x: NDArray[Any], y: NDArray[Any]) -> str:
        """Return a hint for the error message if `y` is right for another axis, or ""."""
        for axis in range(x.ndim):
            with suppress(AssertionError):
                assert_close(y, self._expected(x, axis))
                return f". The result is right for axis {axis}; f is called as f(x), with no axis"
        return ""

    def _about_other_functions(self, x: NDArray[Any], y: NDArray[Any]) -> str:
        """Return a hint for the error message if `y` is right for another function, or ""."""
        # The log_softmax of a row of one element is 0, and so is a result that was never written.
        # To tell the two apart, try `f` again on rows of two.
        if x.shape[self.axis] == 1:
            x = np.concatenate([x, x - 1], self.axis).astype(self.dtype)
            try:
                y = to_host(self.f(x.copy())).astype(self.dtype)
            except Exception:
                return ""
        functions: set[Callable[..., Any]] = {softmax, log_softmax, logsumexp}
        for function in functions - {self.function}:
            expected = replace(self, function=function)._expected(x, self.axis)
            is_squeezed = function is logsumexp and y.ndim == x.ndim - 1
            with suppress(AssertionError):
                assert_close(np.expand_dims(y, self.axis) if is_squeezed else y, expected)
                name = function.__name__
                return f". The result is right for {name}; to check that, pass function=ns.{name}"
        return ""

    def _about_error(self, error: Exception, kinds: tuple[str, ...], logits: NDArray[Any]) -> str:
        """Return the message for an exception from `f`, with the first kind of row that causes it.

        The kind matters in the simulator, where an exponential that overflows raises an exception.
        """

        def raises(row: NDArray[Any]) -> bool:
            try:
                self.f(self._laid_out(np.broadcast_to(row, logits.shape)))
            except Exception:
                return True
            return False

        rows = zip(kinds[:KINDS], logits.reshape(len(kinds), -1), strict=False)
        kind = self._worded(next((kind for kind, row in rows if raises(row)), "all the rows"))
        return (
            f"f raised {error!r} for {kind}, at length {logits.shape[-1]}: along axis {self.axis} "
            f"of shape {self._laid_out(logits).shape}"
        )


def _call_and_count_threads(f: Callable[..., Array], x: NDArray[Any]) -> tuple[Array, int]:
    """Return `f(x)`, and the most threads that one kernel ran in the simulator, or else 0."""
    if not SIMULATED:
        return f(x), 0
    from .._cuda.arch.simulator.counting import counting_threads

    with counting_threads() as by_kernel:
        return f(x), max(by_kernel.values(), default=0)
