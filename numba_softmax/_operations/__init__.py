"""The maths of each operation, written once for the GPU, the simulator and the CPU.

Start at `interface.py`, which says what an operation is made of, and then read `softmax.py`.

    softmax.py, sums.py    the core's operations; `registry.py` lists them by name
    reductions.py          the reductions that they are built from
    logits.py              the options that make logits of an input, such as scale and bias
    fusion.py, fused.py    which options a call has, and an operation together with those
    modes.py               an operation in steps, for rows that no one call sees whole
    dry_run.py             a check of an operation in plain Python, with `numpy_math.py`
"""
