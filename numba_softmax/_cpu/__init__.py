"""The CPU path: the kernels' own operations, in vector instructions and on several threads.

Start at `workspace.py`, which describes the design, and then `program.py`.
"""
