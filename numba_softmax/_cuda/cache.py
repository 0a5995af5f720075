"""A kernel's machine code, from the disk cache or the compiler."""

from functools import cache

from .._plan.config import KernelConfig
from .._support import disk_cache
from .._support.compiling import compiling
from .presence import check_capability
from .toolkit import linker_release, nvvm_release


def cubin_for(config: KernelConfig) -> bytes:
    def build() -> bytes:
        check_capability(config.capability)
        with compiling(str(config)):
            from .compile import to_cubin  # It imports Numba, which is slow to load.

            return to_cubin(config)

    if not config.operation.is_in_package:
        return build()
    return disk_cache.cached(_key(config), build)


def is_cached(config: KernelConfig) -> bool:
    return disk_cache.path_of(_key(config)).exists()


def _key(config: KernelConfig) -> bytes:
    return _fingerprint() + repr(config).encode()


@cache
def _fingerprint() -> bytes:
    digest = disk_cache.fingerprint(["_cuda"], ["numba", "numba-cuda", "cuda-bindings"])
    return digest + repr((nvvm_release(), linker_release())).encode()
