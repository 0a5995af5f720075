"""Selection's tuned numbers, from `benchmarks/test_selection.py`."""

from math import inf

# ---- The GPU

RUN_LANES = (8, 4)  # The lanes that summarise one run: 8 without vectors or in float64, else 4.
SUMMARIES_BLOCK_SIZE = 256
# Pairs of the most rows for each SM and the largest block. The first that fits is taken.
SELECTION_BLOCK_SIZES = ((2, 512), (inf, 256))
# Elements for each thread. A row that one block covers at this rate needs only one launch.
SELECTION_ELEMENTS = 32
ROUTER_BYTES = 64  # The bytes of logits that a lane aims to hold when it picks the top k.
SAMPLER_ELEMENTS = 32  # The float32 logits that a lane aims to hold when it filters or samples.
SHORT_SELECTION_THREADS_PER_SM = 512  # With more threads for each SM, a short row gets fewer lanes.
INVARIANT_ROWS_PER_SM = 64  # What a batch-invariant call on short rows is tiled for.
MAX_SAMPLER_BLOCK_SIZE = 512
SAMPLER_REGISTERS = 128
# Rows are summarised if their clusters would need more blocks for each SM than this.
MAX_SAMPLER_BLOCKS_PER_SM = 1.5

# ---- The CPU

CPU_MAX_RANKING_WORK = 8192  # Up to this `k` times the row's length, top-k picks one by one.
CPU_MAX_BISECTED_LENGTH = 16384  # Filters bisect a row up to this long.
