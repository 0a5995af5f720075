"""Reductions, by scope: a thread, a warp, a block, a cluster and a grid.

All but the first are all-reduces: each thread of the group passes its state, and gets the whole
group's. States are combined in a fixed order, so the result never depends on timing, and every
thread gets the same bits.
"""
