"""A kernel's Python source, PTX and registers. None of them needs a GPU."""

import re
from functools import cache
from pathlib import Path

from .._cuda import presence
from .._plan.add_ons import own_kernels_of
from .._plan.config import KernelConfig
from .elsewhere import with_numba

# The record in a cubin's `.nv.info` section that has a function's symbol and its register count.
# Of several such counts the kernel's is the highest, since it covers the functions that it calls.
_REGISTER_COUNT = re.compile(rb"\x04\x2f\x08\x00.{4}(.)\x00\x00\x00", re.DOTALL)


class Code(str):
    """Text that a notebook or a prompt shows as it is, with no quotes or escapes."""

    def __repr__(self) -> str:
        return str(self)


def source_file(config: KernelConfig) -> Path:
    """Return the file that defines a config's kernel, without importing it and so Numba."""
    if add_on := own_kernels_of(config.operation):
        return add_on.source_file(config)
    folder = Path(presence.__file__).with_name("kernels")
    return folder / ("strided/kernels.py" if config.kernel == "strided" else f"{config.kernel}.py")


def source_name(config: KernelConfig) -> str:
    """Return the path of `source_file` within the package."""
    return source_file(config).relative_to(Path(__file__).parents[1]).as_posix()


@cache
def ptx(config: KernelConfig) -> Code:
    return Code(with_numba(_ptx, config, simulated=False))


@cache
def registers(config: KernelConfig) -> int:
    return register_count(with_numba(_cubin, config, simulated=False))


def register_count(cubin: bytes) -> int:
    return max(map(ord, _REGISTER_COUNT.findall(cubin)))


def _ptx(config: KernelConfig) -> str:
    presence.require_compiler(config.capability)
    from .._cuda.compile import to_ptx

    return to_ptx(config)


def _cubin(config: KernelConfig) -> bytes:
    presence.require_compiler(config.capability)
    from .._cuda.cache import cubin_for

    return cubin_for(config)
