"""Reductions, with a file for each scope: `thread`, `warp`, `block`, `cluster` and `grid`.

All but the first are all-reduces: each thread of the group passes its state, and gets the whole
group's. States are combined in a fixed order, so the result never depends on timing, and every
thread gets the same bits.

Each file starts with a protocol that says how to call its reduction, except that `cluster.py` uses
the one in `block.py`.

`buffer.py` has the memory through which warps and blocks pass their states to each other.
`any_block.py` has the warp's and the block's reduction for users' kernels, of any block size.
"""
