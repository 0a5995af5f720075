"""The GPU path: the kernels, and what compiles and launches them. Start at `kernels/warp.py`."""
