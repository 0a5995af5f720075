"""The ragged groups' tuned numbers, from `benchmarks/test_ragged.py`."""

# ---- The GPU

SPANS_PER_PART = 8  # The warps in a block.
# A span's elements for each lane: as many as leave this many blocks for each SM, within bounds.
RAGGED_BLOCKS_PER_SM = 4
MIN_SPAN_PER_LANE = 4
MAX_SPAN_PER_LANE = 64
RAGGED_FRAGMENT_REGISTERS = 16
RAGGED_REGISTERS = 64
TINY_SEGMENT = 8  # Up to this size, each lane along the axis takes a segment of its own.
SHORT_SEGMENTS_PER_WARP = 8  # Short segments that a warp takes side by side.
SHORT_SEGMENT_ELEMENTS = 8  # The most elements of a short segment for each lane.

# ---- The CPU

CPU_RAGGED_TASK = 2**15  # Elements, in whole segments.
CPU_RAGGED_ACROSS = 4  # Fewer ragged rows side by side are quicker one at a time.
