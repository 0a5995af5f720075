"""Twins of everything in `native`, in plain Python, for Numba's CUDA simulator."""
