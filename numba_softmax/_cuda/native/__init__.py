"""What the GPU can do and Numba has no word for. `simulated` has a twin of each."""

import numpy as np

# numba-cuda 0.30 looks up np.row_stack, which NumPy 2.5 removed, as it imports this one module.
_bridged = not hasattr(np, "row_stack")
if _bridged:
    vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
try:
    import numba.cuda.np.arrayobj  # noqa: F401
finally:
    if _bridged:
        del vars(np)["row_stack"]
