"""The strided kernel, for a reduction along any axis but the innermost. Start at `kernels.py`."""
