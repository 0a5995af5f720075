"""A plain copy in 16-byte vectors. Benchmarks use its speed as the ceiling for a kernel's."""

import warnings

from .._problem.layout import VECTOR_BYTES
from .._support.integers import ceil_div
from .arch import cuda, reader, writer

BLOCK_SIZE = 128
VECTORS = 2  # For each thread.

_read = reader("global", "float32", 4, "float32")
_write = writer("global", "float32", 4, "float32", capability=(7, 5))  # The same on every GPU.


@cuda.jit
def _copy(to: int, source: int, size: int) -> None:
    first = (cuda.blockIdx.x * VECTORS * BLOCK_SIZE + cuda.threadIdx.x) * VECTOR_BYTES
    second = first + BLOCK_SIZE * VECTOR_BYTES
    a = _read(source + first, first < size)
    b = _read(source + second, second < size)
    _write(to + first, first < size, a)
    _write(to + second, second < size, b)


def launch_copy(to: int, source: int, size: int, stream: int) -> None:
    """Copy `size` bytes. Both addresses must be aligned, with room for a whole last vector."""
    blocks = ceil_div(size, VECTORS * BLOCK_SIZE * VECTOR_BYTES)
    with warnings.catch_warnings(action="ignore"):  # Numba warns of small grids.
        _copy[blocks, BLOCK_SIZE, cuda.external_stream(stream)](to, source, size)
