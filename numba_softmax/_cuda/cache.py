"""A kernel's machine code, from the disk cache or the compiler."""

from functools import cache

from .._plan.config import KernelConfig
from .._support import disk_cache
from .._support.compiling import compiling
from .presence import check_capability
from .toolkit import nvvm_release


def cubin_for(config: KernelConfig) -> bytes:
    """Return a kernel's machine code. If the disk cache lacks it, compile it and store it."""
    if (key := key_of(config)) is None:
        return build(config)
    return disk_cache.cached(key, lambda: build(config))


def build(config: KernelConfig) -> bytes:
    """Compile a kernel, without looking in the disk cache."""
    check_capability(config.capability)
    with compiling(str(config), "GPU"):
        from .compile import to_cubin  # It imports Numba, which is slow to load.

        return to_cubin(config)


def key_of(config: KernelConfig) -> bytes | None:
    """Return a kernel's key in the disk cache, or None if the cache must not keep it.

    That is so for an operation from outside the package, whose source the key does not cover.
    """
    return _fingerprint() + repr(config).encode() if config.operation.is_in_package else None


@cache
def _fingerprint() -> bytes:
    """Return the part of the key that all kernels share.

    The linker's release is left out, because importing PyTorch first can change which linker is
    loaded. Such a process must still find what `--precompile` stored. That is safe, since a
    finished cubin is loaded with no linker.
    """
    digest = disk_cache.fingerprint(["numba", "numba-cuda", "cuda-bindings"])
    return digest + repr(nvvm_release()).encode()
