"""Derivatives and batching, written once for PyTorch and JAX.

`records.py` has one record for each operation that has derivatives, and `calls.py` the terms. A
first gradient normally comes from a backward kernel (`derivatives.py`). Every other derivative
is composed from the library's own operations (`composed/`), so that it can be transformed again.
"""
