"""The maths of each operation, written once for the GPU, the simulator and the CPU.

Start at `interface.py`, and then `softmax.py`.
"""
