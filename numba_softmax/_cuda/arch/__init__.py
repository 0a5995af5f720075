"""What kernels need and Numba lacks: the GPU's instructions, or their twins in the simulator.

`ptx/` and `simulator/` export the same names, and device code imports them from here, so the same
kernel runs on both. Each function is documented on the side of `ptx/`.
"""

from typing import TYPE_CHECKING

from numba import config

if TYPE_CHECKING or not config.ENABLE_CUDASIM:
    from .ptx import *  # noqa: F403
else:
    from .simulator import *  # noqa: F403
