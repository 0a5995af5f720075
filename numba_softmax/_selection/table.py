"""Selection's tuned numbers, from `benchmarks/test_selection.py`."""

from math import inf

# ---- The GPU: rows that are summarised

RUN_LANES = 8  # The lanes that summarise one run.
RUN_LANES_WITH_VECTORS = 4  # In its place, if they can load vectors and add in float32.
SUMMARIES_BLOCK_SIZE = 256  # The largest block of the first launch.
# The largest block that selects from a row, as pairs of (rows for each SM, threads). The first pair
# applies whose number of rows is not exceeded.
SELECTION_BLOCK_SIZES = ((2, 512), (inf, 256))
# That block gets a thread for this many elements. If it is then not too large, it summarises the
# row itself, and there is only one launch.
SELECTION_ELEMENTS = 32

# ---- The GPU: rows in registers

ROUTER_BYTES = 64  # The bytes of logits that a lane of the router aims to hold.
# The float32 logits that a thread of the sampler aims to hold. A row is *short* if one warp can
# hold it at this rate.
SAMPLER_ELEMENTS = 32
# A short row gets fewer lanes while the call would have more threads than this for each SM.
SHORT_SELECTION_THREADS_PER_SM = 512
# A batch-invariant call on short rows is tiled as if it had this many rows for each SM.
INVARIANT_ROWS_PER_SM = 64
MAX_SAMPLER_BLOCK_SIZE = 512
SAMPLER_REGISTERS = 128  # The register limit of the sampler in a block or a cluster.
# Rows are summarised instead if their clusters would need more blocks than this for each SM.
MAX_SAMPLER_BLOCKS_PER_SM = 1.5

# ---- The CPU

# While `k` times the row's length is at most this, `softmax_top_k` finds its picks one by one.
CPU_MAX_RANKING_WORK = 8192
CPU_MAX_BISECTED_LENGTH = 16384  # Top-k and top-p bisect a row up to this long.
