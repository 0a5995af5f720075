"""Compiled kernels on disk, so that a later process needs neither Numba nor its compile time."""

import hashlib
import os
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from cuda.core.utils import FileStreamProgramCache

from .._plan.variant import Variant

MOST_BYTES = 256 * 2**20
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cubin_for(variant: Variant) -> bytes:
    """Return a variant's machine code. Any fault of the cache costs a compile and no more."""
    key = hashlib.sha256(_fingerprint() + repr(variant).encode()).digest()
    with suppress(KeyError, OSError):
        entry = _store()[key]
        checksum, cubin = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(key + cubin).digest():
            return bytes(cubin)

    from .compiler import to_cubin

    cubin = to_cubin(variant)
    with suppress(OSError):
        _store()[key] = hashlib.sha256(key + cubin).digest() + cubin
    return cubin


@cache
def _store() -> FileStreamProgramCache:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.environ.get("NUMBA_SOFTMAX_CACHE_DIR") or Path(caches, "numba_softmax")
    return FileStreamProgramCache(folder, max_size_bytes=MOST_BYTES)


@cache
def _fingerprint() -> bytes:
    """Return a digest of what shapes a kernel besides its variant: our source and the tools."""
    package = Path(__file__).parent.parent
    sources = (
        "_operations/*.py",
        "_exp.py",
        "_types.py",
        "_layout.py",
        "_plan/variant.py",
        "_cuda/**/*.py",
    )
    digest = hashlib.sha256()
    for path in sorted(path for pattern in sources for path in package.glob(pattern)):
        digest.update(path.read_bytes())
    for tool in ("numba", "numba-cuda", "cuda-bindings"):
        digest.update(version(tool).encode())
    return digest.digest()
