"""A kernel's machine code, from the disk cache or the compiler."""

from functools import cache

from .. import _cache
from .._plan.variant import Variant


def cubin_for(variant: Variant) -> bytes:
    def build() -> bytes:
        from .compiler import to_cubin

        return to_cubin(variant)

    return _cache.cached(_fingerprint() + repr(variant).encode(), build)


@cache
def _fingerprint() -> bytes:
    sources = ("_plan/variant.py", "_cuda/**/*.py")
    return _cache.fingerprint(sources, ("numba", "numba-cuda", "cuda-bindings"))
