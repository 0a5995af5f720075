"""The six named kernels, each in the file or folder of its name. Start at `warp.py`.

Each `*_kernel` function takes a `KernelConfig` and returns a kernel, in which all that the config
says is a constant. `../factories.py` says which of those functions a config goes to.
"""
