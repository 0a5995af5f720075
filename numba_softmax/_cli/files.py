"""The command's `.npy` files."""

import errno
import os
import shutil
import uuid
from pathlib import Path
from tokenize import TokenError
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .._support.dtypes import DTYPES

_ZIP_MAGIC = b"PK"
_SAVED_BFLOAT16 = np.dtype("V2")  # `.npy` has no name for bfloat16, and stores just its size.


def load(path: str, dtype: str | None) -> NDArray[Any]:
    """Return the file's array. `dtype` is the command's option, which may say what it holds."""
    with open(path, "rb") as file:
        if file.peek().startswith(_ZIP_MAGIC):
            raise ValueError(
                f"{path} is a zip archive, such as an .npz; save one of its arrays with np.save"
            )
        try:
            array = np.lib.format.read_array(file)
        except (ValueError, EOFError, SyntaxError, TokenError) as error:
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
    """Write the array, with bfloat16 as float32. If that fails, an existing file is untouched."""
    array = array.astype(np.float32) if array.dtype == DTYPES["bfloat16"] else array
    try:
        if path.endswith(os.sep) or (os.path.exists(path) and not os.path.isfile(path)):  # A pipe.
            with open(path, "wb") as file:
                _write(file, array)
        else:
            _replace(Path(path).resolve(), array)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None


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
