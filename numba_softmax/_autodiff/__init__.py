"""Derivatives and batching, written once for PyTorch and JAX.

`calls.py` has the terms. A gradient normally comes from the kernels (`kernel_gradients.py`). Where
it has to be differentiated again, or is one that no kernel gives, it is composed from the library's
own operations (`composed/`), as are all forward-mode derivatives.
"""
