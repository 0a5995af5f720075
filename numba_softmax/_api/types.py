"""The types of the arguments that take one of a few names. With them, a checker finds a typo."""

from typing import Literal

from .._problem.request import GivenPlan

Device = Literal["cpu", "cuda"]
GpuName = Literal["T4", "A100", "L4", "RTX 4090", "H100", "H200", "B200", "RTX 5090"]
KernelName = Literal["warp", "block", "online", "strided", "cluster", "cooperative"]
Kernel = KernelName | GivenPlan
Reduction = Literal["mean", "sum", "none"]
