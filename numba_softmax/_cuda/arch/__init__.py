"""What kernels need and Numba lacks: the GPU's instructions, or their twins in the simulator."""

from typing import TYPE_CHECKING

from numba import config

if TYPE_CHECKING or not config.ENABLE_CUDASIM:
    from .ptx import *  # noqa: F403
else:
    from .simulator import *  # noqa: F403
