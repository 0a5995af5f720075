"""Selection's kernels. Importing one of these files imports Numba."""
