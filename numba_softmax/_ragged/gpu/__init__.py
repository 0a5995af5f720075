"""The ragged groups' kernels. Importing one of these files imports Numba."""
