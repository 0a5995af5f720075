"""Memory for compiled code to work in."""

import numpy as np

from .pool_memory import SPACING


class AlignedMemory:
    """A buffer that starts on a cache line, so that no other memory shares its first line."""

    def __init__(self, size: int) -> None:
        memory = np.empty(size + SPACING, np.uint8)
        aligned = memory[-memory.ctypes.data % SPACING :][:size]
        self.size = size
        self.bytes = aligned.data
        self.address = aligned.ctypes.data
