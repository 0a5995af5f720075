"""Machine code on disk, so that a later process needs neither Numba nor its compile time.

Each entry is one file, named by the hash of its key. It holds a checksum of the key and the code,
and then the code. Processes share the folder with no locks, since a file is written under a
temporary name and then renamed.
"""

import hashlib
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

MAX_BYTES = 256 * 2**20
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# The NUMBA_* environment variables that change the code that Numba generates. They are part of each
# key, or one run for debugging would leave its slow code to all later runs.
_SETTINGS = ("OPT", "LOOP_VECTORIZE", "CPU_NAME", "CPU_FEATURES", "BOUNDSCHECK", "CUDA_DEBUGINFO")


def cached(key: bytes, build: Callable[[], bytes]) -> bytes:
    """Return the code for `key`. If its entry is missing or damaged, `build` makes it again."""
    if (code := load(key)) is None:
        code = build()
        with suppress(OSError):  # The call can go on without a cache.
            store(key, code)
            make_room()
    return code


def load(key: bytes) -> bytes | None:
    """Return the code for `key`, or None if its entry is missing or damaged."""
    with suppress(OSError):
        entry = _path_of(key).read_bytes()
        checksum, code = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(key + code).digest():
            return code
    return None


def store(key: bytes, code: bytes) -> None:
    """Write an entry whole or not at all. Raise an OSError that names the folder if that fails."""
    with _draft() as draft:
        draft.write_bytes(hashlib.sha256(key + code).digest() + code)
        draft.replace(_path_of(key))


def check_writable() -> None:
    """Raise the OSError that `store` would, if the folder cannot be written."""
    with _draft() as draft:
        draft.write_bytes(bytes(1))


def renew(key: bytes) -> None:
    """Make an entry the newest, and so the last that `make_room` drops."""
    with suppress(OSError):
        os.utime(_path_of(key))


def make_room() -> None:
    """Drop the oldest entries until the rest fit in `MAX_BYTES`."""
    with suppress(FileNotFoundError):  # Another process is doing the same.
        entries = {path: path.stat() for path in folder().glob("[0-9a-f]" * 32 + "*.code")}
        room = MAX_BYTES
        for path in sorted(entries, key=lambda path: -entries[path].st_mtime_ns):
            if (room := room - entries[path].st_size) < 0:
                path.unlink()


def fingerprint(tools: Iterable[str]) -> bytes:
    """Return a digest of all that shapes the code: source files, tool versions and settings.

    It covers every source file of the package, so that no list of folders has to be kept right.
    """
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(path.read_bytes())
    for tool in tools:
        digest.update(version(tool).encode())
    digest.update(repr([os.environ.get(f"NUMBA_{name}") for name in _SETTINGS]).encode())
    return digest.digest()


def folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("NUMBA_SOFTMAX_CACHE_DIR") or Path(caches, "numba_softmax"))


def _path_of(key: bytes) -> Path:
    return folder() / f"{hashlib.sha256(key).hexdigest()}.code"


@contextmanager
def _draft() -> Iterator[Path]:
    """Yield a temporary path in the cache's folder. Any file left at that path is then deleted."""
    path = folder() / f"{uuid.uuid4().hex}.code"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield path
    except OSError as error:
        raise OSError(
            error.errno,
            f"the cache {path.parent} cannot be written: {error.strerror}. Mend that, or set "
            "NUMBA_SOFTMAX_CACHE_DIR to another folder",
        ) from None
    finally:
        with suppress(OSError):
            path.unlink()
