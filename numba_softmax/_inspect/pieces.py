"""A *piece* is what is compiled at one time: a kernel for a GPU, or a unit of the CPU's code."""

from .._cpu.units import Unit
from .._cuda import presence
from .._plan.config import KernelConfig

Piece = KernelConfig | Unit


def cache_key(piece: Piece) -> bytes | None:
    """Return a piece's key in the disk cache, or None if the cache must not keep it.

    Raise a RuntimeError that says what to install if the piece cannot be compiled here.
    """
    if isinstance(piece, KernelConfig):
        from .._cuda import cache

        presence.require_compiler(piece.capability)
        return cache.key_of(piece)
    from .._cpu import code

    return code.key_of(piece)


def machine_code(piece: Piece) -> bytes:
    """Compile a piece, whatever the disk cache holds."""
    if isinstance(piece, KernelConfig):
        from .._cuda import cache

        return cache.build(piece)
    from .._cpu import code

    return code.build(piece)
