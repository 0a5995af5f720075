"""The primitives that kernels are built from: the GPU's own, or their twins in the simulator."""

from typing import TYPE_CHECKING

from numba import config

if config.ENABLE_CUDASIM and not TYPE_CHECKING:
    from .simulated import memory, primitives
else:
    from .native import memory, primitives

cuda, device = primitives.cuda, primitives.device

__all__ = ["cuda", "device", "memory", "primitives"]
