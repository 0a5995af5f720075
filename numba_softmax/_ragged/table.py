"""The ragged groups' tuned numbers, from `benchmarks/test_ragged.py`."""

# ---- The GPU. `gpu/ragged.py` explains parts and spans.

SPANS_PER_PART = 8  # Also the number of warps in a block.
# Spans are made short enough to give each SM this many blocks. But the elements that a span has for
# each lane stay between the two limits.
RAGGED_BLOCKS_PER_SM = 4
MIN_SPAN_PER_LANE = 4
MAX_SPAN_PER_LANE = 64
RAGGED_FRAGMENT_REGISTERS = 16  # The registers in which a thread holds elements.
RAGGED_REGISTERS = 64  # The kernels' register limit.
TINY_SEGMENT = 8  # A segment of up to this many elements is taken by a single lane.
SHORT_SEGMENTS_PER_WARP = 8  # How many short segments a warp takes side by side.
SHORT_SEGMENT_ELEMENTS = 8  # The most elements of a short segment that one lane holds.

# ---- The CPU

CPU_RAGGED_TASK = 2**15  # About how many elements a task has. It always takes whole segments.
# The fewest rows that are worth vectorising across. Fewer are quicker one at a time.
CPU_RAGGED_ACROSS = 4
