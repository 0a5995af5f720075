"""Arithmetic on NumPy scalars in plain Python, for the simulator and for checking an operation."""

import operator
from functools import cache

import numpy as np

from .._support import exp64
from .interface import Math


@cache
def numpy_math(acc_dtype: str) -> Math:
    exp, exp_of_gap = exp64.exponentials(lambda function: function)
    return Math(
        jit=lambda function: function,
        real=getattr(np, acc_dtype),
        exp=np.exp if acc_dtype == "float32" else exp,
        exp_of_gap=np.exp if acc_dtype == "float32" else exp_of_gap,
        log=np.log,
        quick_log=np.log,
        log1p=np.log1p,
        tanh=np.tanh,
        reciprocal=np.reciprocal,
        multiply=operator.mul,
        divide=np.divide,
        add_each=lambda a, b: tuple(x + y for x, y in zip(a, b, strict=True)),
    )
