"""Machine code on disk, so that a later process needs neither Numba nor its compile time."""

import hashlib
import os
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

MAX_BYTES = 256 * 2**20
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_SHARED_FOLDERS = ("_operations", "_options", "_problem", "_plan", "_support")
# Numba's variables that change its code. One run for debugging must not slow all later ones.
_SETTINGS = ("OPT", "LOOP_VECTORIZE", "CPU_NAME", "CPU_FEATURES", "BOUNDSCHECK", "CUDA_DEBUGINFO")


def cached(key: bytes, build: Callable[[], bytes]) -> bytes:
    """Return the code for `key`. If its entry is missing or damaged, `build` makes it again."""
    path = path_of(key)
    with suppress(OSError):
        entry = path.read_bytes()
        checksum, code = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(key + code).digest():
            return code

    code = build()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_stem(uuid.uuid4().hex)
        draft.write_bytes(hashlib.sha256(key + code).digest() + code)
        draft.replace(path)
        _drop_the_oldest(path.parent)
    return code


def path_of(key: bytes) -> Path:
    return _folder() / f"{hashlib.sha256(key).hexdigest()}.code"


def fingerprint(folders: Iterable[str], tools: Iterable[str]) -> bytes:
    """Return a digest of all that shapes the code: source files, tool versions and settings."""
    package = Path(__file__).parent.parent
    digest = hashlib.sha256()
    for folder in (*_SHARED_FOLDERS, *folders):
        for path in sorted((package / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    for tool in tools:
        digest.update(version(tool).encode())
    digest.update(repr([os.environ.get(f"NUMBA_{name}") for name in _SETTINGS]).encode())
    return digest.digest()


def _folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("NUMBA_SOFTMAX_CACHE_DIR") or Path(caches, "numba_softmax"))


def _drop_the_oldest(folder: Path) -> None:
    entries = {path: path.stat() for path in folder.glob("[0-9a-f]" * 32 + "*.code")}
    room = MAX_BYTES
    for path in sorted(entries, key=lambda path: -entries[path].st_mtime_ns):
        if (room := room - entries[path].st_size) < 0:
            path.unlink()
