"""The command's `.npy` files."""

import errno
import os
import shutil
import uuid
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .._support.dtypes import DTYPES

_STDOUT = 1  # The file descriptor of standard output.
_ZIP_MAGIC = b"PK"
_SAVED_BFLOAT16 = np.dtype("V2")  # `.npy` has no name for bfloat16, and stores just its size.


def load(path: str, dtype: str | None) -> NDArray[Any]:
    """Return the file's array. `dtype` is the command's option, which may say what it holds."""
    with _open(path, "rb") as file:
        if file.peek().startswith(_ZIP_MAGIC):
            raise ValueError(
                f"{path} is a zip archive, such as an .npz; save one of its arrays with np.save"
            )
        try:
            # Given a real file, NumPy asks for its position, which a pipe does not have.
            array = np.lib.format.read_array(SimpleNamespace(read=file.read))
        except (OSError, MemoryError) as error:
            raise OSError(f"cannot read {path}: {error}") from None
        except Exception as error:  # NumPy's parser meets a bad header with many kinds of error.
            raise ValueError(f"{path} is not a .npy file of numbers: {error}") from None
    if array.dtype != _SAVED_BFLOAT16:
        return array
    if dtype != "bfloat16":
        raise ValueError(
            f"{path} holds 2-byte elements of no named type; "
            "if they are bfloat16, pass --dtype bfloat16"
        )
    return array.view(DTYPES["bfloat16"])


def save(path: str, array: NDArray[Any]) -> None:
    """Write the array, with bfloat16 as float32.

    A file is replaced only once the new one is whole. A pipe, a device, or a file that the shell
    has opened, as in `-o /dev/stdout >> log`, is written through.
    """
    array = array.astype(np.float32) if array.dtype == DTYPES["bfloat16"] else array
    try:
        is_special = path.endswith(os.sep) or (os.path.exists(path) and not os.path.isfile(path))
        if is_special or _descriptor_of(path) is not None:
            with _open(path, "wb") as file:
                _write(file, array)
        else:
            _replace(Path(path).resolve(), array)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None


def is_standard_output(path: str) -> bool:
    """Whether the path leads to where the process prints, as `/dev/stdout` does."""
    descriptor = _descriptor_of(path)
    try:
        return descriptor is not None and os.path.sameopenfile(descriptor, _STDOUT)
    except OSError:  # One of the two is closed.
        return False


def _open(path: str, mode: str) -> Any:
    """Open a path. If it names an open descriptor, as `/dev/stdout` does, use that descriptor.

    Opening it again by name would empty its file, or go back to the start.
    """
    descriptor = _descriptor_of(path)
    return open(path, mode) if descriptor is None else open(descriptor, mode, closefd=False)


def _descriptor_of(path: str) -> int | None:
    """Return N if the path is `/dev/fd/N` or a link to that, as `/dev/stdout` is."""
    if not os.path.exists(path):  # This is true of a loop of links too, so the search ends.
        return None
    while True:
        folder, name = os.path.split(path)
        if name.isdecimal() and os.path.realpath(folder) == os.path.realpath("/dev/fd"):
            return int(name)
        if not os.path.islink(path):
            return None
        path = os.path.join(folder, os.readlink(path))


def _replace(path: Path, array: NDArray[Any]) -> None:
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    draft = path.with_name(f".{uuid.uuid4().hex}.npy")
    try:
        with open(draft, "xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            _write(file, array)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _write(file: BinaryIO, array: NDArray[Any]) -> None:
    # Given a real file, NumPy writes from C, and its error does not tell the cause.
    np.lib.format.write_array(SimpleNamespace(write=file.write), array)
